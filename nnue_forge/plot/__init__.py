"""Pictures of runs, nets and data."""
