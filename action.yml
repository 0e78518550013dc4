name: halfpixel check
description: Check ONNX files or TensorRT engines against their source models, and put the verdict on the job's page.
inputs:
  source:
    description: The source model or a recording of it, as on the command line.
    default: ""
  converted:
    description: The .onnx or .engine file.
    default: ""
  project:
    description: In the place of those two, a halfpixel.toml, all of whose models are checked.
    default: ""
  extras:
    description: The extras to install halfpixel with.
    default: cpu,rtx,torch
  arguments:
    description: Further arguments of halfpixel check, one on each line.
    default: ""
  reports:
    description: The folder for report.json, report.xml, report.md and report.html.
    default: halfpixel-reports
runs:
  using: composite
  steps:
    # Inputs reach the shell only through the environment, so that they stay text.
    - name: Install halfpixel
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      run: python -m pip install --quiet "${GITHUB_ACTION_PATH}${EXTRAS:+[$EXTRAS]}"
    - name: Check parity
      shell: bash
      env:
        SOURCE: ${{ inputs.source }}
        CONVERTED: ${{ inputs.converted }}
        PROJECT: ${{ inputs.project }}
        ARGUMENTS: ${{ inputs.arguments }}
        REPORTS: ${{ inputs.reports }}
      run: |
        arguments=()
        while IFS= read -r line; do
          line=${line%$'\r'}
          if [ -n "$line" ]; then arguments+=("$line"); fi
        done <<<"$ARGUMENTS"
        named=()
        for name in "${PROJECT:-}" "$SOURCE" "$CONVERTED"; do
          if [ -n "$name" ]; then named+=("$name"); fi
        done
        rm -f -- "$REPORTS"/report.{json,xml,md,html}
        status=0
        python -m halfpixel check ${arguments[@]+"${arguments[@]}"} \
          --json "$REPORTS/report.json" --junit "$REPORTS/report.xml" \
          --markdown "$REPORTS/report.md" --html "$REPORTS/report.html" -- ${named[@]+"${named[@]}"} || status=$?
        if [ -f "$REPORTS/report.md" ]; then cat -- "$REPORTS/report.md" >>"$GITHUB_STEP_SUMMARY"; fi
        exit "$status"
