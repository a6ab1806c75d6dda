"""Builds the compiled loops, once for each instruction set. All else is in pyproject.toml."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

IS_MSVC = sysconfig.get_platform().startswith("win")
IS_X86 = sysconfig.get_platform().endswith(("x86_64", "amd64"))

# Never -march=native, since an installation may move to another machine. And never -ffast-math: the compensated sums
# and the infinite barriers need IEEE arithmetic. Dropping traps and errno only lets more loops vectorise.
COMMON = ["/O2"] if IS_MSVC else ["-O3", "-g0", "-fno-trapping-math", "-fno-math-errno", "-fno-wrapv"]
AVX2 = ["/arch:AVX2"] if IS_MSVC else ["-mavx2", "-mfma"]
AVX512 = ["/arch:AVX512"] if IS_MSVC else [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
BUILDS = {"baseline": [], "avx2": AVX2, "avx512": AVX512} if IS_X86 else {"baseline": []}

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "auto_pickle": False,
}


class BuildInPlaceToo(build_ext):
    """Python that is started in this folder imports the source, and not the installed package. So that gets a copy."""

    def run(self) -> None:
        super().run()
        self.copy_extensions_to_source()


sources = [path.as_posix() for path in sorted(Path("svm_cvx/core").glob("*.pxi"))]
extensions = cythonize(
    [
        Extension(
            f"svm_cvx.core._{name}", [f"svm_cvx/core/_{name}.pyx"], depends=sources, extra_compile_args=COMMON + flags
        )
        for name, flags in BUILDS.items()
    ],
    build_dir="build",
    compiler_directives=DIRECTIVES,
)
for extension in extensions:
    extension.optional = True  # without a C compiler the package still installs, and says what it lacks

setup(
    ext_modules=extensions, cmdclass={"build_ext": BuildInPlaceToo}, options={"build_ext": {"parallel": os.cpu_count()}}
)
