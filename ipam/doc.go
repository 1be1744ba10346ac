// Package ipam hands out IP addresses to separate processes that share a
// directory, with no daemon and no lock: a caller that is killed or frozen at
// any instruction delays no other.
//
// Read it from the bottom up: bitmap.go is the compare-and-swap protocol,
// chunk.go the mapped file it runs on, slot.go how files appear and vanish
// atomically, and acquire.go, release.go and reclaim.go the life of a lease.
// docs/architecture.md says why the whole is correct.
package ipam
