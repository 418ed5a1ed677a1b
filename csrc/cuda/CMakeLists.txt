# fastgcl._cuda. The CUDA runtime is linked statically and looks for the driver at first use, so it imports anywhere.
enable_language(CUDA)

# Machine code serves its own generation, and the driver compiles the PTX of sm_90 for the others that came later.
if(DEFINED ENV{CUDAARCHS})
  set(architectures $ENV{CUDAARCHS})
else()
  set(architectures 75-real 80-real 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13)
    list(APPEND architectures 70-real)
  endif()
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 120-real)
  endif()
endif()

pybind11_add_module(_cuda NO_EXTRAS bindings.cpp kernels.cu)
set_target_properties(
  _cuda PROPERTIES CXX_STANDARD 17 CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static CUDA_ARCHITECTURES "${architectures}")
target_compile_options(
  _cuda PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>"
                "$<$<COMPILE_LANGUAGE:CUDA>:--threads=0;-Xcompiler=-Wall,-Wextra>")
