// Package failpoint marks the steps at which a test may kill, freeze or
// reschedule the real code. Without the build tag "failpoints" it compiles to nothing.
package failpoint
