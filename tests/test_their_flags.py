"""Each flag of nnue-pytorch is a setting, gets a note, or gets an error with advice."""

import pytest
from helpers import SAMPLE, refusal, serialize, train

from nnue_forge.training import run

# As typed there, with the settings that they give here.
SETTINGS = {
    "--validation-data a b": dict(validation_data=("a", "b")),
    "--validation-datasets a --validation-datasets b": dict(validation_data=("a", "b")),
    "--max_epoch 7": dict(max_epochs=7),
    "--max_epochs=-1": dict(max_epochs=None),
    "--max_time 30:00:00:00": dict(max_time="30:00:00:00"),
    "--gpus 0,": dict(gpus="0,"),
    "--gpus None --resume-from-model None": dict(gpus=None, resume_from_model=None),
    "--accelerator mps": dict(accelerator="mps"),
    "--process-group-backend gloo": dict(process_group_backend="gloo"),
    "--default_root_dir a": dict(default_root_dir="a"),
    "--resume_from_checkpoint a": dict(resume_from_checkpoint="a"),
    "--features=HalfKAv2_hm^": dict(features="HalfKAv2_hm^"),
    "--lambda=0.5": dict(lambda_=0.5),
    "--start-lambda=None --end-lambda=None": dict(start_lambda=None, end_lambda=None),
    "--lambda-cycle-jitter": dict(lambda_cycle_jitter=True),
    "--no-lambda-cycle-jitter": dict(lambda_cycle_jitter=False),
    "--one-cycle-steps=-1": dict(one_cycle_steps=0),
    "--network-save-period=-5": dict(network_save_period=0),
    "--batch-size -1 --default-root-dir None --process-group-backend None": {},
    "--optimizer-name rangerlite": dict(optimizer_name="rangerlite"),
    "--no-pnm-active": dict(pnm_active=False),
    "--ls-keys a --ls-factors= --ls-remap-data c --ls-remap-table d": dict(
        ls_keys="a", ls_factors="", ls_remap_data="c", ls_remap_table="d"
    ),
    "--smart-fen-skipping": dict(smart_fen_skipping=True),
    "--filtered --wld-filtered": dict(smart_fen_skipping=True, wld_fen_skipping=True),
    "--no-smart-fen-skipping": dict(smart_fen_skipping=False),
    "--no-wld-fen-skipping": dict(wld_fen_skipping=False),
    "--no-filtered --no-wld-filtered": dict(smart_fen_skipping=False, wld_fen_skipping=False),
}
# These have the same name here, and take a number.
NUMBERS = """
    epoch-size=1e8 validation-size=0 check_val_every_n_epoch=2 batch-size=16384 threads=-1
    num-workers=1 seed=42 network-save-period=20 save-top-k=-1 progress_bar_refresh_rate=20
    swa-start-epoch=-1 l1=1024 l2=32 l3=32 start-lambda=1 end-lambda=0.75 in-offset=270
    in-scaling=340 out-offset=270 out-scaling=380 pow-exp=2.5 qp-asymmetry=0 w1=0 w2=0.5
    tb-remap-base=4000 tb-remap-scale=4000 tb-remap-decay=0.85 lambda-schedule-steps=-1
    lambda-cycle-delta=0 lambda-cycle-warmup-pct=0.3 jitter-lambda-sample=0 jitter-lambda-batch=0
    jitter-decay-lambda-batch=0 lr=8.75e-4 gamma=0.992 ft-weight-decay=0 dense-weight-decay=0
    factorized-weight-decay=0 lookahead-steps=5 lookahead-alpha=0.5 one-cycle-steps=0
    one-cycle-warmup-pct=0.2 one-cycle-start-div=25 one-cycle-final-div=50 warmup-steps=10000
    random-fen-skipping=3 early-fen-skipping=-1 simple-eval-skipping=-1 soft-early-fen-skipping=20
    ply-x1=0 ply-x2=6 ply-x3=10 ply-x4=18 ply-y1=0.1 ply-y2=0.15 ply-y3=0.25 ply-y4=0.75 pc-y0=0
    pc-y1=0.4 pc-y2=1 pc-y3=1 pc-y4=0.75 devices=1 pnm-momentum=1 adamw-beta1=0.9 adamw-beta2=0.99
    adamw-eps=1e-7 virtual-ft-weight-decay=0.02 ft-lr-mult=1 ft-bucket-lr-mult=0.25
    threat-lr-mult=0.5 fake-quant-warmup-steps=10 init-seed=3 tree-sample-accept=0.12
    ls-remap-min=50
"""
WITHOUT_EFFECT = """
    save-last-network=False compile-backend=inductor pin-memory no-pin-memory param-index=0
    data-loader-queue-size=16 use-fake-act-quantization use-fake-weight-quantization
    logger=True checkpoint_callback=True enable_checkpointing gradient_clip_val=0
    gradient_clip_algorithm=norm process_position=0 num_nodes=1 num_processes=1 auto_select_gpus
    log_gpu_memory=all enable_progress_bar overfit_batches=0.0 track_grad_norm=2 min_epochs=1
    accumulate_grad_batches=1 max_steps=-1 min_steps=1 limit_train_batches=1.0 limit_val_batches=1.0
    limit_test_batches=1 limit_predict_batches=1 val_check_interval=1.0 log_every_n_steps=50
    flush_logs_every_n_steps=100 strategy=ddp sync_batchnorm precision=16 enable_model_summary
    weights_summary=top num_sanity_val_steps=2 profiler=simple benchmark deterministic=True
    reload_dataloaders_every_n_epochs=0 reload_dataloaders_every_epoch auto_lr_find
    auto_lr_find=True replace_sampler_ddp=False detect_anomaly auto_scale_batch_size
    prepare_data_per_node amp_backend=native amp_level=O2 move_metrics_to_cpu terminate_on_nan
    multiple_trainloader_mode=min_size stochastic_weight_avg=False
"""
SCALES = """
    nnue2score weight-scale-out weight-scale-l1 weight-scale-l2 weight-scale-l-out
    weight-quantized-max-hidden ft-quantized-one ft-quantized-max hidden-quantized-one
    hidden-quantized-max inference-l0-division-factor inference-sqr-crelu-division-factor
"""
# With what the error has to name.
REFUSED = {
    **{
        f"{head}{name}=64": "--arch" for name in SCALES.split() for head in ("", "quantize_config.")
    },
    "optimizer-name=ranger21": "rangerlite",
    "optimizer-name=schedulefree": "adamw",
    "no-use-fake-act-quantization": "--fake-quant-warmup-steps",
    "no-use-fake-weight-quantization": "--fake-quant-warmup-steps",
    "process-group-backend=mpi": "nccl",
    "gradient_clip_val=0.5": "leave it out",
    "max_steps=100": "--max-epochs",
    "limit_train_batches=1": "--epoch-size",
    "limit_val_batches=0": "--validation-size",
    "val_check_interval=2000": "--epoch-size",
    "accumulate_grad_batches=2": "--batch-size",
    "fast_dev_run": "--max-epochs",
    "overfit_batches=5": "--epoch-size",
    "stochastic_weight_avg": "--swa-start-epoch",
    "weights_save_path=a": "--default-root-dir",
    "num_nodes=2": "torchrun",
    "num_processes=2": "--devices",
    "tpu_cores=8": "--accelerator",
    "ipus=1": "--accelerator",
    "plugins=a": "--config",
}


@pytest.fixture
def parsed(monkeypatch):
    """The settings that a command passes on, and what it prints."""
    calls = []
    monkeypatch.setattr(run, "train", lambda config, started, **settings: calls.append(settings))

    def parse(flags):
        printed = train(*flags.split())
        return calls.pop(), printed

    return parse


def test_flags_that_are_settings(parsed):
    for flags, settings in SETTINGS.items():
        assert parsed(flags) == (settings, "")
    pairs = [flag.split("=") for flag in NUMBERS.split()]
    expected = {name.replace("-", "_"): float(value) for name, value in pairs}
    assert parsed(" ".join(f"--{flag}" for flag in NUMBERS.split())) == (expected, "")


def test_flags_without_effect_get_a_note(parsed):
    flags = WITHOUT_EFFECT.split()
    settings, printed = parsed(" ".join(f"--{flag}" for flag in flags))
    assert settings == {} and printed.count("has no effect here") == len(flags)


@pytest.mark.usefixtures("parsed")
def test_refused_flags_get_advice():
    for flag, advice in REFUSED.items():
        assert advice in refusal(train, f"--{flag}"), flag


def test_serialize_takes_their_flags(small_run, tmp_path):
    idle = [
        "device=0",
        "device=cpu",
        "cupy",
        "no-cupy",
        "loader-num-workers=4",
        "lr=1e-3",
        "optimizer-name=rangerlite",
        "pnm-active",
        "no-pnm-active",
        "lambda=1",
        "start-lambda=None",
        "pow-exp=2.5",
        "ls-keys=queen",
        "param-index=0",
        "use-fake-act-quantization",
        "one-cycle-steps=-1",
        "no-lambda-cycle-jitter",
    ]
    quiet = [
        "no-out-sha",
        "no-ft-optimize",
        "compression=leb128",
        "no-filtered",
        "wld-filtered",
        "pc-y1=0.5",
    ]
    files = small_run / "last.ckpt", tmp_path / "a.nnue"
    printed = serialize(*files, *(f"--{flag}" for flag in idle + quiet))
    assert printed.count("has no effect here") == len(idle)
    assert files[1].read_bytes() == (small_run / "last.nnue").read_bytes()
    assert "--arch" in refusal(serialize, *files, "--quantize-config.nnue2score=361")
    search = "--ft-optimize", "--ft-optimize-data", SAMPLE
    assert "keep next to nothing" in refusal(
        serialize, *files, *search, "--early-fen-skipping=9000"
    )
