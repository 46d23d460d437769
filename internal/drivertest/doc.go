// Package drivertest runs real drivers, frameworks and tools through pgmemo.
// Its tests need more than Go, so they are behind the build tag "drivers".
package drivertest
