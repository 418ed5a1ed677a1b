"""Builds the native modules with CMake and Ninja. Everything else is in pyproject.toml."""

import os
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def run(self) -> None:
        build = Path(self.build_temp).resolve()
        configure = [
            *("cmake", "--fresh", "-G", "Ninja", "-S", str(Path(__file__).resolve().parent), "-B", str(build)),
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={Path(self.build_lib).resolve() / 'fastgcl'}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            f"-DFASTGCL_CUDA={os.environ.get('FASTGCL_CUDA', 'ON')}",
        ]
        subprocess.run(configure, check=True)
        subprocess.run(["cmake", "--build", str(build)], check=True)
        if self.inplace:
            self.copy_extensions_to_source()


setup(
    ext_modules=[Extension("fastgcl._cpu", []), Extension("fastgcl._cuda", [], optional=True)],
    cmdclass={"build_ext": CMakeBuild},
)
