package main

import "testing"

func TestTheMemoryLimitIsAboveAllThatCannotBeFreed(t *testing.T) {
	const mebibyte = 1 << 20
	for _, c := range [][3]uint64{{80, 5, 10}, {20, 60, 10}, {100, 5, 200}} {
		if limit := memoryLimit(c[0]*mebibyte, c[1]*mebibyte, c[2]*mebibyte) / mebibyte; limit < c[0]+c[1]+c[2]+8 {
			t.Errorf("for %v MiB the limit is %d", c, limit)
		}
	}
}
