"""What `make install` and `make package` deliver."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT
from serving import serve
from wire import post

pytestmark = pytest.mark.plain_only

EXAMPLE = ROOT / "examples/chat.c"
CONTENTS = [
    "bin/apus",
    "include/apus.h",
    "lib*/libapus.a",
    "lib*/libapus.so",
    "lib*/libapus.so.0",
    "lib*/pkgconfig/apus.pc",
    "lib*/cmake/apus/apus-config.cmake",
    "lib/systemd/system/apus.service",
    "share/man/man1/apus.1*",
    "share/bash-completion/completions/apus",
    "share/zsh/*/_apus",
    "share/fish/vendor_completions.d/apus.fish",
    "share/doc/apus/deploy/haproxy.cfg",
    "share/doc/apus/docs/deployment.md",
]


def run(*words, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run([str(w) for w in words], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(build, destination, prefix):
    run("cmake", "--install", build, "--prefix", prefix, DESTDIR=destination)
    return destination / prefix.lstrip("/")


def find(tree, pattern):
    """Some systems have a folder under lib for each architecture."""
    [path] = tree.glob(pattern.replace("lib*/", "lib*/**/"))
    assert path.stat().st_size > 0
    return path


def check_contents(tree):
    for pattern in CONTENTS:
        find(tree, pattern)


def check_starts(program, **variables):
    """The library itself says that the program's folder is no model."""
    complaint = run("sh", "-c", f"! {program} {program.parent} Hi 2>&1", **variables)
    assert "has no weights" in complaint


@pytest.fixture(scope="module")
def tree(build, tmp_path_factory):
    return install(build, tmp_path_factory.mktemp("destination"), "/opt/apus")


@pytest.fixture(scope="module")
def packages(build, tmp_path_factory):
    if not (shutil.which("dpkg-shlibdeps") and shutil.which("patchelf")):
        pytest.skip("it needs dpkg-shlibdeps and patchelf")
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", folder)
    return folder


def test_everything_is_installed_under_the_prefix(tree):
    check_contents(tree)
    assert os.listdir(tree.parents[1]) == ["opt"]
    assert find(tree, "share/man/man1/apus.1").read_text() == run(tree / "bin/apus", "manual")


def test_settings_are_installed_once(build, tmp_path):
    install(build, tmp_path, "/usr/local")
    settings = tmp_path / "etc/apus/apus.conf"
    assert "APUS_FLAGS" in settings.read_text()
    settings.write_text("edited")
    install(build, tmp_path, "/usr/local")
    assert settings.read_text() == "edited"


@pytest.mark.parametrize(("name", "option"), [("libapus.a", "-g"), ("libapus.so", "-D")])
def test_a_library_exports_the_header_and_nothing_else(tree, name, option):
    declared = re.findall(r"^\w.*\b(apus_\w+)\(", (ROOT / "include/apus.h").read_text(), re.M)
    listing = run("nm", option, "--defined-only", find(tree, f"lib*/{name}"))
    assert sorted(re.findall(r"^\w+ \w (\S+)$", listing, re.M)) == sorted(declared)


def test_a_program_builds_as_the_manual_says(tree, tmp_path):
    manual = (ROOT / "docs/library.md").read_text()
    libraries = find(tree, "lib*/libapus.so").parent
    shutil.copy(EXAMPLE, tmp_path / "program.c")
    shared, static = re.findall(r"^cc .*pkg-config.* apus\b.*", manual, re.M)
    for command, search in [(shared, libraries), (static, "")]:
        run("sh", "-c", f"cd {tmp_path} && {command}", PKG_CONFIG_LIBDIR=libraries / "pkgconfig")
        check_starts(tmp_path / "a.out", LD_LIBRARY_PATH=search)


def test_cmake_finds_both_libraries(tree, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(user C)
        find_package(apus 0.1 REQUIRED)
        foreach(name apus static)
          add_executable(${{name}} "{EXAMPLE}")
          target_link_libraries(${{name}} apus::${{name}})
        endforeach()""")
    run("cmake", "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={tree}")
    run("cmake", "--build", tmp_path)
    check_starts(tmp_path / "apus")
    check_starts(tmp_path / "static")


def test_systemd_accepts_the_unit_and_apus_its_flags(tree, tmp_path, byte_model):
    if not shutil.which("systemd-analyze"):
        pytest.skip("there is no systemd-analyze")
    unit = find(tree, "lib/systemd/system/apus.service").read_text()
    flags = re.search(r"^ExecStart=apus serve (.*) \$APUS_FLAGS$", unit, re.M)[1].split()
    run(tree / "bin/apus", "serve", *flags, "--model", byte_model, "--info")
    copy = tmp_path / "apus.service"
    copy.write_text(unit.replace("ExecStart=", f"ExecStart={tree}/bin/"))
    report = run("sh", "-c", f"systemd-analyze verify --man=no {copy} 2>&1")
    assert "apus" not in report
    run("systemd-analyze", "security", "--offline=yes", "--threshold=20", copy)


def test_the_deb_states_what_it_needs(packages, tmp_path):
    [deb] = packages.glob("apus_*.deb")
    run("dpkg-deb", "--raw-extract", deb, tmp_path / "deb")
    assert sorted(os.listdir(tmp_path / "deb")) == ["DEBIAN", "etc", "usr"]
    check_contents(tmp_path / "deb/usr")
    assert (tmp_path / "deb/DEBIAN/conffiles").read_text() == "/etc/apus/apus.conf\n"
    find(tmp_path / "deb", "etc/apus/apus.conf")
    needs = run("dpkg-deb", "--field", deb, "Depends")
    assert "libmicrohttpd" in needs and "ca-certificates" in needs and "cuda" not in needs


def test_the_tarball_needs_only_the_c_library(packages, tmp_path, byte_model):
    [tarball] = packages.glob("*.tar.gz")
    run("tar", "-xf", tarball, "-C", tmp_path, "--strip-components=1")
    check_contents(tmp_path)
    for file in [tmp_path / "bin/apus", find(tmp_path, "lib*/libapus.so")]:
        paths = re.findall(r"=> (\S+)", run("ldd", file))
        outside = {Path(p).name.split(".")[0] for p in paths if not p.startswith(str(tmp_path))}
        assert outside <= {"libc", "libm", "libresolv"}
    assert "curl" in find(tmp_path, "share/doc/apus/carried/SOURCES").read_text()
    with serve(tmp_path / "bin/apus", byte_model) as url:
        answer = post(url, "/v1/completions", {"prompt": "a", "max_tokens": 2, "ignore_eos": True})
    assert answer["usage"]["completion_tokens"] == 2
