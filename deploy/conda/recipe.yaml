# The server alone. `./run package conda` sets the two variables and builds it.
context:
  flavor: ${{ env.get("BOXSERVE_FLAVOR") }}

package:
  name: boxserve
  version: ${{ env.get("BOXSERVE_VERSION") }}

source:
  path: ../..
  filter:
    include: [CMakeLists.txt, LICENSE, core/**, deploy/cmake/**, kernels/**, proto/**, server/**]

build:
  number: 0
  string: ${{ flavor }}_${{ build_number }}
  script:
    - if: flavor == "cuda"
      then: CMAKE_ARGS="$CMAKE_ARGS -DBOXSERVE_CUDA=ON"
    # conda's own flags would replace the optimisation levels that the tests ran with.
    - unset CFLAGS CXXFLAGS CPPFLAGS
    - cmake -G Ninja -B build $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="$PREFIX"
    - cmake --build build --target boxserve --parallel "$CPU_COUNT"
    - cmake --install build --component server --prefix "$PREFIX" --strip

# The pins are those of deploy/environments, as tests/deploy/test_packages.py checks.
requirements:
  build:
    - gxx_linux-64 14.*
    - sysroot_linux-64 2.28.*
    - cmake 4.4.*
    - ninja 1.13.*
    - pkg-config 0.29.*
    - if: flavor == "cuda"
      then: [cuda-nvcc 12.9.*, cuda-version 12.9.*]
  host:
    - cli11 2.7.*
    - cpp-httplib 0.43.*
    - fmt 12.1.*
    - giflib 5.2.*
    - libavif 1.4.*
    - libgrpc 1.80.*
    - libhwy 1.4.*
    - libiconv 1.18.*
    - libjpeg-turbo 3.2.*
    - libopencv 4.13.* headless*
    - libpng 1.6.*
    - libtiff 4.7.*
    - libwebp-base 1.6.*
    - nlohmann_json 3.12.*
    - prometheus-cpp 1.3.*
    - yaml-cpp 0.8.*
    - libzip 1.12.*
    - zlib 1.3.*
    # Linked directly, so the package must hold them to the ABI that it was built with.
    - libabseil
    - libprotobuf
    - openssl
    - if: flavor == "cuda"
      then:
        - libtorch 2.10.* cuda129_mkl*
        - cuda-libraries-dev
        - cuda-nvtx-dev
        - cuda-version 12.9.*
      else: libtorch 2.10.* cpu_mkl*
  run:
    - libopencv 4.13.* headless*
    - if: flavor == "cuda"
      then:
        - libtorch 2.10.* cuda129_mkl*
        - libcudnn <9.11
      else: libtorch 2.10.* cpu_mkl*
  ignore_run_exports:
    by_name: [cpp-httplib]

tests:
  - script: boxserve doctor

about:
  summary: A gRPC and HTTP server for TorchScript and ONNX face and object detectors
  license: Apache-2.0
  license_file: LICENSE
