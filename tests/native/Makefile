# Sanitized builds of the C++ core. From the repository's root:
#   make -f tests/native/Makefile -j2 fuzz SECONDS=900
OUT ?= build/native
SECONDS ?= 900
PYTHON ?= .venv/bin/python
CORE := $(wildcard cpp/chess/*.cpp cpp/formats/*.cpp cpp/features/*.cpp cpp/loader/*.cpp \
	cpp/tools/*.cpp)
SOURCES := $(shell find cpp -name '*.h' -o -name '*.cpp')
FLAGS := -std=c++20 -O1 -g1 -Icpp -pthread -fno-sanitize-recover=all -march=native
TARGETS := binpack bin plain bullet viri marlin bullet_text c_chess_csv bracket_epd result_epd \
	evaluation_csv lichess_jsonl leb128

.PHONY: fuzz fuzz-nnue
fuzz: $(TARGETS:%=fuzz-%) fuzz-nnue

# One translation unit compiles in half the time.
$(OUT)/core.cpp: $(SOURCES)
	mkdir -p $(OUT)
	printf '#include "%s"\n' $(CORE:cpp/%=%) > $@

$(OUT)/stress-thread: SANITIZERS := thread
$(OUT)/stress-address: SANITIZERS := address,undefined
$(OUT)/stress-%: tests/native/stress.cpp $(OUT)/core.cpp
	$(CXX) $(FLAGS) -fsanitize=$(SANITIZERS) $^ -o $@

$(OUT)/fuzzer: tests/native/fuzz.cpp $(OUT)/core.cpp
	clang++ $(FLAGS) -fsanitize=fuzzer,address,undefined $^ -o $@

$(OUT)/corpus-%:
	PYTHONPATH=tests $(PYTHON) tests/native/corpus.py $* $@

.PRECIOUS: $(OUT)/corpus-%
fuzz-%: $(OUT)/fuzzer $(OUT)/corpus-%
	FUZZ_TARGET=$* $^ -seed=1 -max_len=2048 -max_total_time=$(SECONDS) -artifact_prefix=$(OUT)/

$(OUT)/site: $(SOURCES)
	CXXFLAGS='-O1 -fsanitize=address,undefined -fno-sanitize-recover=all' \
		$(PYTHON) -m pip install -q --upgrade --no-deps --target $@ -Ccmake.build-type=None .
	touch $@

# -S keeps the editable install out of the way.
fuzz-nnue: $(OUT)/site
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 \
		PYTHONPATH=$<:$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("platlib"))') \
		$(PYTHON) -S tests/fuzz_nnue.py $(SECONDS)
