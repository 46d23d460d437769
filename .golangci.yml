version: "2"

linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - gosec
    - misspell
    - revive
    - unconvert
  settings:
    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
    gosec:
      excludes:
        - G104 # errcheck covers it
        - G115 # the wire protocol is made of fixed-width integers
        - G204 # commands, files and addresses are named by the operator
        - G304
        - G702
        - G703
        - G704
        - G301 # files that are meant to be read by others
        - G302
        - G306
        - G404 # jitter and sampling need no secure randomness
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: _test\.go
        linters: [gosec]

formatters:
  enable:
    - gofmt
