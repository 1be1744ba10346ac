//go:build !failpoints

// Package failpoint marks the steps at which a test may kill, freeze or
// reschedule the real code. Without the build tag "failpoints" it compiles to nothing.
package failpoint

// Step marks the moment just before an access to state that other processes share.
func Step(string) {}
