version: "2"
linters:
  enable:
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
  settings:
    errcheck:
      exclude-functions:
        - golang.org/x/sys/unix.Close
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^unix\.(Pipe|Dup|Dup2|Accept)$
          msg: a descriptor without close-on-exec would leak into a sandbox
    gocritic:
      enabled-checks: [ruleguard]
      settings:
        ruleguard:
          failOn: all
          rules: ${base-path}/tools/lintrules/rules.go
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
