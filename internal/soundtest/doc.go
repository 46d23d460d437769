// Package soundtest holds the tests that try to catch pgmemo giving an answer that Postgres would not.
//
// The comparison with Postgres is short by default. For a long run, or to repeat a failure:
//
//	go test ./internal/soundtest -run Generated -v -timeout 0 -statements 1000000 -seed 7
package soundtest
