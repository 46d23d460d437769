// Package difftest holds the differential suite. Each file in testdata/scenarios
// is played against Postgres, and against a twin database through pgmemo in both
// pool modes, with and without the change feed. The replies must be the same,
// message for message. testdata/scenarios/README.md describes the files.
package difftest
