package settings

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

// This must pass unchanged in every later release.
func TestVersion1SettingsOpenWhole(t *testing.T) {
	data, _ := os.ReadFile("testdata/node-v1.json")
	if s, err := parse(data); err != nil || s.Range != "10.32.0.0/12,fd00:32::/64" || s.MTU != 1376 {
		t.Fatal(s, err)
	}
}

func TestBadSettingsAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		``:                                    "correct it",
		`{"range": "10.0.0.0/8"}`:             "version is 0 or missing",
		`{"range": ["x"], "version": 2}`:      "version 2 is newer",
		`{"version": 1, "mtu": "1400"}`:       "mtu",
		`{"version": 1, "mtu": 5}`:            "mtu 5",
		`{"version": 1, "range": "10.0.0.0"}`: "no prefix length",
		strings.Repeat(" ", maxSize) + "{}":   "larger than",
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", text, err, want)
		}
	}
}

func FuzzSettings(f *testing.F) {
	f.Add([]byte("\ufeff{\"version\": 1, \"range\": \"10.0.0.0/8, fd00::/64\", \"mtu\": 1400}\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := parse(data)
		if err != nil {
			return
		}
		data, err = json.Marshal(s)
		if again, parseErr := parse(data); err != nil || parseErr != nil || again != s {
			t.Fatalf("%+v reads back as %+v: %v %v", s, again, err, parseErr)
		}
	})
}
