# The environment that `./dev corpus` installs in build/corpus-env. It is large, so CI leaves it out.
name: onnxq-corpus
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  # The same builds as in packaging/environment.yml.
  - onnxruntime=1.26.0=*cpu
  - onnx=1.22
  # Exporting, and making samples.
  - pytorch=2.13.0=cpu*
  - torchvision=0.28.0=cpu*
  - numpy=2.4.6
  - pillow=12.3.0
  - pip
  - pip:
      - timm==1.0.31
      - transformers==4.57.6
      - scipy==1.17.1
      # Peers.
      - nncf==3.4.0
      - openvino==2026.4.1
      - onnxsim==0.8.1
      - amd-quark==0.13
