package cluster

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"unique"
)

// Labels are an object's labels. Equal ones compare with ==, and are in memory once, however many replicas have them.
type Labels struct {
	text unique.Handle[string] // key, NUL, value, NUL, in order of key; the API server allows no NUL in either
}

// LabelsOf returns the zero Labels if there are none.
func LabelsOf(labels map[string]string) Labels {
	if len(labels) == 0 {
		return Labels{}
	}
	text := make([]byte, 0, 512)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		text = append(append(append(append(text, key...), 0), labels[key]...), 0)
	}
	return Labels{unique.Make(string(text))}
}

// All yields each key with its value.
func (l Labels) All() iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		if l == (Labels{}) {
			return
		}
		for rest := l.text.Value(); rest != ""; {
			var key, value string
			key, rest, _ = strings.Cut(rest, "\x00")
			value, rest, _ = strings.Cut(rest, "\x00")
			if !yield(key, value) {
				return
			}
		}
	}
}

// Get returns a label's value.
func (l Labels) Get(wanted string) (value string, has bool) {
	for key, value := range l.All() {
		if key == wanted {
			return value, true
		}
	}
	return "", false
}
