"""Uses Tenon from outside the checkout, as its users do. tests/package/run runs this."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import abi
import pytest
from servers import running

ROOT = Path(__file__).resolve().parents[2]
LIBRARIES = Path(os.environ["TENON_LIBRARIES"])
STRICT = "-Wall -Wextra -Werror -pedantic"
DIGITS = (
    "examples/digits/main.c examples/digits/model.c examples/digits/line_picture.c "
    "examples/common/picture.c examples/common/decode_jpeg.c examples/common/decode_png.c"
)
MODEL = "examples/digits/data/model.onnx"
STATIC_NEEDS = "-lstdc++ -lm -ldl -lrt -pthread"
DECODERS = " ".join(
    f"{LIBRARIES}/lib/{name}" for name in ("libpng16.a", "libz.a", "libjpeg.so", "libexif.so")
)


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    (tarball,) = (ROOT / "bazel-bin").glob("tenon-*.tar.gz")
    with tarfile.open(tarball) as archive:
        archive.extractall(folder)
    return next(folder.iterdir())


@pytest.fixture
def sh(prefix, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    paths = {
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "CMAKE_PREFIX_PATH": str(prefix),
    }

    def run(command, status=0):
        done = subprocess.run(
            command,
            shell=True,
            cwd=tmp_path,
            env={**os.environ, **paths, "TMPDIR": str(tmp_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


def cc(sh, arguments, compiler="cc -std=gnu17"):
    rpath = "-Wl,-rpath,$(pkg-config --variable=libdir tenon)"
    return sh(f"{compiler} {arguments} $(pkg-config --cflags --libs tenon) {rpath}")


def assert_reads_digits(sh, program):
    assert "accuracy: 99." in sh(f"{program} --data examples/digits/data")


def assert_serves_digits(program):
    with running(program, "serve", ROOT / MODEL) as server:
        (port,) = server.ask("/v2/models/model")[1]["inputs"]
        image = port | {"shape": [1, 8, 32], "data": [0] * 256}
        _, reply = server.ask("/v2/models/model/infer", {"inputs": [image]})
        assert reply["outputs"][0]["shape"] == [16, 1, 11]


def test_the_abi_is_the_one_checked_in(sh, prefix):
    found = sh(f"{sys.executable} {ROOT}/tests/package/abi.py {prefix}")
    assert found.splitlines() == (ROOT / "tests/package/abi.txt").read_text().splitlines()


def test_only_additions_may_update_the_abi():
    old = (ROOT / "tests/package/abi.txt").read_text().splitlines()

    def faults(*changes, added=()):
        new = "\n".join(old)
        for before, after in changes:
            assert before in new
            new = new.replace(before, after)
        return "\n".join(abi.breaks(old, [*new.splitlines(), *added]))

    options = "struct tenon_unique_options"
    growth = (f"{options}: sizeof=24", f"{options}: sizeof=32")
    assert faults(added=["tenon_gelu: void (void)"]) == ""
    assert faults(growth, added=[f"{options} at 24: int64_t more"]) == ""
    assert "old size" in faults(added=[f"{options} at 19: bool more"])
    assert "tenon_relu" in faults(("tenon_relu:", "tenon_rectify:"))
    assert "TENON_BAD_FILE" in faults(("TENON_BAD_FILE = 8", "TENON_BAD_FILE = 11"))
    assert "tenon_device" in faults(("tenon_device: sizeof=8", "tenon_device: sizeof=16"))


def test_only_tenon_is_exported_and_little_is_needed(sh, prefix):
    for listing in (
        f"nm -D --defined-only {prefix}/lib/libtenon.so",
        f"nm -g --defined-only {prefix}/lib/libtenon.a",
    ):
        symbols = re.findall(r"^\w+ [A-Z] (\S+)", sh(listing), re.M)
        assert len(symbols) > 90 and [s for s in symbols if not s.startswith("tenon_")] == []
    dynamic = sh(f"readelf -d {prefix}/lib/libtenon.so")
    assert "soname: [libtenon.so.0]" in dynamic and "PATH" not in dynamic
    needed = set(re.findall(r"Shared library: \[(?:lib|ld-)([a-z+_]+)", dynamic))
    assert needed <= {"c", "m", "dl", "rt", "pthread", "stdc++", "gcc_s", "linux"}
    notices = set(os.listdir(prefix / "share/licenses/tenon"))
    assert {
        "jemalloc",
        "dlpack",
        "libprotobuf",
        "onnx",
        "libmicrohttpd",
        "gnutls",
        "yyjson",
        "zlib",
    } <= notices


def test_the_program_runs_a_model(sh, prefix):
    figures = sh(f"{prefix}/bin/tenon bench {MODEL} --shape width=64 --runs 3 --json")
    assert json.loads(figures)["median_us"] > 0


def test_the_program_serves_a_model_with_the_packages_libraries_alone(sh, prefix):
    for program in ("bin/tenon", "backends/tenon/libtriton_tenon.so"):
        assert str(LIBRARIES.parent) not in (found := sh(f"ldd {prefix / program}"))
        assert "not found" not in found
    assert_serves_digits(prefix / "bin/tenon")


def test_a_static_program_without_a_model_links_none_of_that_layer(sh, prefix, tmp_path):
    (tmp_path / "host.c").write_text(programs_of("docs/custom-ops.md")[0])
    sh(f"cc -I{prefix}/include -o host host.c {prefix}/lib/libtenon.a {STATIC_NEEDS}")
    symbols = sh("nm host")
    assert "tenon_op_call" in symbols and "tenon_model" not in symbols and "upb_" not in symbols


def test_the_libraries_name_no_folder_of_their_builder(prefix):
    for file in ("lib/libtenon.so", "lib/libtenon.a", "bin/tenon"):
        assert bytes(LIBRARIES) not in (prefix / file).read_bytes()


# A descriptor takes a pair of registers, so one that starts at an odd register traps. ptxas can
# emit that without a warning: see copy_async in batch_norm_resident.cu.
def test_no_kernel_has_an_illegal_memory_descriptor(sh, prefix):
    library = f"{prefix}/lib/libtenon.so"
    if ".nv_fatbin" not in sh(f"readelf -SW {library}"):
        pytest.skip("built without CUDA")
    code = sh(f"cuobjdump -sass -arch sm_90 {library} | grep -F LDGSTS")
    assert "desc[UR" in code
    assert re.findall(r"LDGSTS.*desc\[UR\d*[13579]\]", code) == []


@pytest.mark.parametrize("compiler", ["cc -x c -std=c11", "c++ -x c++ -std=c++17"])
def test_each_header_is_clean_alone(sh, prefix, compiler):
    for header in (prefix / "include/tenon").glob("*.h"):
        sh(
            f"echo '#include <tenon/{header.name}>' | "
            f"{compiler} {STRICT} -I{prefix}/include -fsyntax-only -"
        )


def test_digits_with_pkg_config(sh):
    decoders = f"-I{LIBRARIES}/include {DECODERS} -Wl,-rpath,{LIBRARIES}/lib"
    cc(sh, f"-I. -o digits {DIGITS} {decoders} -lm -pthread")
    assert_reads_digits(sh, "./digits")


def test_digits_with_cmake_both_shared_and_static(sh, tmp_path):
    targets = "".join(
        f"add_executable({kind} {DIGITS})\n"
        f"target_link_libraries({kind} tenon::{kind} {DECODERS} m pthread)\n"
        for kind in ("tenon", "static")
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(digits C)\n"
        "find_package(tenon 0.1 REQUIRED)\n"
        f"include_directories(. {LIBRARIES}/include)\n{targets}"
    )
    sh("cmake -B build && cmake --build build")
    assert "libtenon" not in sh("ldd build/static")
    for program in ("build/tenon", "build/static"):
        assert_reads_digits(sh, program)


def test_digits_and_the_server_from_a_bazel_workspace(sh, tmp_path):
    commit = sh(f"git -C {ROOT} rev-parse HEAD").strip()
    workspace = re.search(r"```starlark\n(.*?)```", (ROOT / "docs/embedding.md").read_text(), re.S)[
        1
    ]
    (tmp_path / "WORKSPACE").write_text(
        workspace.replace("URL", f"file://{ROOT}").replace("COMMIT", commit)
    )
    sh("find examples -name BUILD -delete")
    (tmp_path / "BUILD").write_text(
        'cc_binary(name = "digits",\n'
        '  srcs = glob(["examples/digits/*.c", "examples/digits/*.h", "examples/common/*"]),\n'
        '  deps = ["@tenon//:tenon", "@tenon_libraries//:libpng",\n'
        '          "@tenon_libraries//:jpeg_and_exif"])\n'
    )
    # The kernels have been built once already, and would take minutes.
    sh(
        f"CUDA_HOME=none {ROOT}/bazelw --batch --output_base={tmp_path}/.out "
        "build --noenable_bzlmod -c opt --noincompatible_sandbox_hermetic_tmp "
        "//:digits @tenon//cli:tenon"
    )
    assert_reads_digits(sh, "bazel-bin/digits")
    assert_serves_digits(tmp_path / "bazel-bin/external/tenon/cli/tenon")


def test_a_host_may_dlopen_it_use_it_and_close_it(sh, prefix):
    sh(f"cc {STRICT} -I{prefix}/include -o host {ROOT}/tests/package/dlopen_host.c -ldl -pthread")
    assert sh(f"./host {prefix}/lib/libtenon.so") == "still here\n"


def programs_of(page):
    return re.findall(r"```c\n(.*?)```", (ROOT / page).read_text(), re.S)


@pytest.mark.parametrize("page", ["README.md", "docs/embedding.md", "docs/custom-ops.md"])
def test_the_code_in_the_docs_compiles_and_prints_what_it_says(sh, tmp_path, page):
    sh(
        "cmake -S examples/custom_op -B build && cmake --build build"
        if "custom" in page
        else "true"
    )
    programs = [code for code in programs_of(page) if code.startswith("#include")]
    assert programs
    for code in programs:
        (tmp_path / "code.c").write_text(code)
        cc(sh, f"{STRICT} -o code code.c {'' if 'int main' in code else '-c'}", "cc -std=c11")
        for expected in re.findall(r"// Prints (.*)", code):
            assert expected in sh("./code")


@pytest.mark.parametrize(
    "page",
    [
        f"docs/{name}.md"
        for name in (
            "custom-ops",
            "graphs",
            "memory",
            "models",
            "model-ops",
            "ops",
            "profiling",
            "serving",
        )
    ],
)
def test_the_fragments_in_the_docs_compile(sh, tmp_path, page):
    code = """#include <tenon/tenon.h>
        tenon_runtime *runtime;
        tenon_request *request;
        tenon_graph *graph;
        tenon_model *model;
        tenon_batcher *batcher;
        const tenon_op *op;
        tenon_tensor x, y, weight, bias, mean, variance, image, ids;
        tenon_tensor log_probs, targets, frames, lengths;
    """
    fragments = [code for code in programs_of(page) if not code.startswith("#include")]
    assert fragments
    for index, fragment in enumerate(fragments):
        as_function = f"tenon_status fragment{index}(void) {{\n{fragment}return TENON_OK;\n}}\n"
        code += fragment if fragment.startswith("static ") else as_function
    (tmp_path / "code.c").write_text(code)
    cc(sh, f"{STRICT} -c code.c", "cc -std=c11")


def test_the_first_steps_work_as_they_are_written(sh, tmp_path, prefix):
    _, *blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/first-steps.md").read_text(), re.S)
    (tmp_path / "examples/custom_op").rename(tmp_path / "custom_op")
    said, setting = "", f"set -e; export PREFIX={prefix} PATH={prefix}/bin:$PATH\n"
    for language, text in blocks:
        if language == "sh" and "curl" in text:
            with running(prefix / "bin/tenon", "serve", tmp_path / "mine.onnx") as server:
                said += sh(
                    text.replace("localhost:8000", f"{server.address}").replace(
                        "curl", "curl --noproxy '*'"
                    )
                )
        elif language == "sh":
            said += sh(setting + text)
        else:
            (tmp_path / {"c": "host.c", "python": "export.py"}[language]).write_text(text)
            sh(f"{sys.executable} export.py" if language == "python" else "true")
    for words in ('"name":"y"', "queue", "the first score is", "bias_gelu"):
        assert words in said


def test_a_static_host_needs_rdynamic_for_plugins(sh, tmp_path, prefix):
    cc(sh, "-shared -fPIC -o plugin.so examples/custom_op/bias_gelu.c -lm")
    (tmp_path / "host.c").write_text(
        programs_of("docs/custom-ops.md")[0].replace("build/libbias_gelu", "plugin")
    )
    libraries = f"{prefix}/lib/libtenon.a {STATIC_NEEDS}"
    sh(
        f"cc -I{prefix}/include -o closed host.c {libraries} && "
        f"cc -rdynamic -I{prefix}/include -o open host.c {libraries}"
    )
    assert "-rdynamic" in sh("CUDA_VISIBLE_DEVICES= ./closed", status=1)
    assert "bias_gelu(x, bias; scale=1) -> y" in sh("CUDA_VISIBLE_DEVICES= ./open")
