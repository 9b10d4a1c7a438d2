"""Build the example extension: ``python setup.py build_ext --inplace``."""

from Cython.Build import cythonize
from setuptools import Extension, setup

import pcacore

extension = Extension("fill_stream", ["fill_stream.pyx"], include_dirs=[pcacore.get_include()])
setup(ext_modules=cythonize([extension]))
