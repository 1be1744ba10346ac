package encryption

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/config"
)

var whole = []netip.Prefix{netip.MustParsePrefix("10.32.0.0/12")}

func TestANodeFallsBackOnlyWhenItIsTold(t *testing.T) {
	never, encrypted := record{}, record{Version: 1, Node: "a", Mode: "required", PrivateKey: cluster.Key{1}}
	left, cloned := encrypted, encrypted
	left.Mode, cloned.Node = "off", "another"
	for _, c := range []struct {
		environ  string
		stored   record
		evidence bool
		want     string
	}{
		{"", never, false, "off, no key, guard "},
		{"WEAVE_ENCRYPTION=off WEAVE_PASSWORD=x", never, false, "off, a new key, guard optional"},
		{"WEAVE_ENCRYPTION=off", never, false, "off, no key, guard off"},
		{"WEAVE_ENCRYPTION=optional", never, false, "missing, no key, guard "},
		{"WEAVE_PREVIOUS_PASSWORD=x", never, false, "missing, no key, guard "},
		{"WEAVE_ENCRYPTION=required", encrypted, false, "missing, no key, guard required"},
		{"WEAVE_PASSWORD=x", never, false, "required, a new key, guard required"},
		{"WEAVE_PASSWORD=x WEAVE_ENCRYPTION=optional", encrypted, false, "optional, its key, guard optional"},
		{"WEAVE_PASSWORD=x", cloned, false, "required, a new key, guard required"},
		{"", encrypted, false, "missing, no key, guard required"},
		{"", cloned, false, "missing, no key, guard "},
		{"", never, true, "missing, no key, guard "},
		{"WEAVE_ENCRYPTION=off", encrypted, false, "off, no key, guard off"},
		{"WEAVE_ENCRYPTION=off WEAVE_PASSWORD=x", encrypted, false, "off, its key, guard optional"},
		{"", left, false, "off, no key, guard off"},
	} {
		settings, err := config.Load(append(strings.Fields(c.environ), "HOSTNAME=a"))
		r := newRecord(settings, c.stored, c.evidence)
		decision, missing := decisionOf(settings.Encryption, r)
		if missing {
			decision.Mode = "missing"
		}
		key := cmp.Or(map[cluster.Key]string{{}: "no key", {1}: "its key"}[decision.PrivateKey], "a new key")
		if got := fmt.Sprintf("%s, %s, guard %s", decision.Mode, key, guardMode(settings.Encryption, r)); got != c.want || err != nil {
			t.Errorf("%q on %+v: got %q, want %q; %v", c.environ, c.stored, got, c.want, err)
		}
	}
}

func TestOnlyARangeThatHasBeenAcceptedIsGuarded(t *testing.T) {
	other := []netip.Prefix{netip.MustParsePrefix("10.96.0.0/12")}
	routed, gone := func(netip.Prefix) bool { return true }, func(netip.Prefix) bool { return false }
	got := fmt.Sprint(guardedRanges(whole, whole, gone), guardedRanges(other, whole, routed), guardedRanges(other, whole, gone))
	if got != "[10.32.0.0/12] [10.32.0.0/12] []" {
		t.Errorf("got %s", got)
	}
}

// Later releases must read this file.
func TestTheFirstFormatIsReadAndWritten(t *testing.T) {
	want, path := record{1, "a", "optional", cluster.Key{1}, whole}, filepath.Join(t.TempDir(), "file")
	if got, err := load("testdata/encryption-v1.json"); !reflect.DeepEqual(got, want) || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	if err := want.save(path); err != nil {
		t.Fatal(err)
	}
	if got, err := load(path); !reflect.DeepEqual(got, want) || err != nil {
		t.Errorf("it reads back as %+v, %v", got, err)
	}
}

func TestAFileThatIsNotUnderstoodIsRefusedAndNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 2, "privateKey": {}}`: "newer release", "": "damaged", `{"version": 1}`: "damaged",
		`{"version": 1, "mode": "off", "ranges": ["secret"]}`: "damaged",
	} {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := load(path); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gives %v", text, err)
		}
	}
}
