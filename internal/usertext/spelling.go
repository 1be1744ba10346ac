package usertext

import "strings"

// Resembles reports whether key looks like a misspelling of known. It ignores letter case.
func Resembles(key, known string) bool {
	const longEnough = 6
	key, known = strings.ToLower(key), strings.ToLower(known)
	if min(len(key), len(known)) >= longEnough && (strings.HasPrefix(key, known) || strings.HasPrefix(known, key)) {
		return true // hairpin, ipMasquerade
	}
	return withinEdits(key, known, 1+min(len(known)/longEnough, 1))
}

// withinEdits reports whether the edit distance from a to b is at most edits. Swapping two adjacent letters is one edit.
func withinEdits(a, b string, edits int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" || edits == 0 {
		return len(a)+len(b) <= edits
	}
	swapped := len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0]
	return withinEdits(a[1:], b, edits-1) || withinEdits(a, b[1:], edits-1) || withinEdits(a[1:], b[1:], edits-1) ||
		(swapped && withinEdits(a[2:], b[2:], edits-1))
}
