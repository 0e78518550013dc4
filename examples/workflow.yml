# Copy this to .github/workflows/. It expects halfpixel's source in the folder halfpixel, as a submodule for example.
name: parity
on: [push, pull_request]
permissions:
  contents: read
jobs:
  parity:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
          submodules: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: ./halfpixel
        with:
          source: model.py:build
          converted: model.onnx
          arguments: |
            --target=tensorrt
            --inputs=tests/samples.npz
      - if: always()
        uses: actions/upload-artifact@v5
        with:
          name: parity-reports
          path: halfpixel-reports
