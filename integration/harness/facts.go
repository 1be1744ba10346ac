package harness

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// These tests run the released build and this one alike, and want all that the first offers from the second.

// Facts are what a program written against a build could rely on, each in a line.
type Facts map[string]bool

// Add notes one fact.
func (f Facts) Add(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

// AddJSON notes the path and the type of every value in a document.
func (f Facts) AddJSON(t testing.TB, source, text string) {
	t.Helper()
	var document any
	if err := json.Unmarshal([]byte(text), &document); err != nil {
		t.Fatalf("%s: %v in:\n%s", source, err, text)
	}
	f.addValue(source+": ", document)
}

func (f Facts) addValue(path string, value any) {
	f.Add("%s is there", path)
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, child := range value {
			f.addValue(path+"."+key, child)
		}
	case []any:
		f.Add("%s is a list", path)
		for _, child := range value {
			f.addValue(path+"[]", child)
		}
	default:
		f.Add("%s is a %T", path, value)
	}
}

// WantSuperset takes a sample of the released facts too, so that it cannot pass by finding none.
func WantSuperset(t testing.TB, released, current Facts, sample ...string) {
	t.Helper()
	all := slices.Sorted(maps.Keys(released))
	Mentions(t, strings.Join(all, "\n"), sample...)
	for _, fact := range all {
		if !current[fact] {
			t.Errorf("true of the release, but not of this build: %s", fact)
		}
	}
}

// Matches returns the first group of each match.
func Matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}
