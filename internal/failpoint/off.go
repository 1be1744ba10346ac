//go:build !failpoints

package failpoint

// Step marks the moment just before an access to state that other processes share.
func Step(string) {}
