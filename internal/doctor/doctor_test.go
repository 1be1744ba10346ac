package doctor

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/inventory"
)

// scratchExam examines a node that has only two empty temporary directories.
func scratchExam(t *testing.T) *exam {
	inv := &inventory.Inventory{Dirs: cniconf.Dirs{Bin: t.TempDir(), Conf: t.TempDir()}}
	inv.Network.Bridge = "weave"
	e := newExam(inv, "weave")
	e.bridgeIsShared = func() bool { return false }
	return e
}

// wantFindings takes a severity and some words for each finding, as "warning: words". A safe repair shows as "(fixable)".
func wantFindings(t *testing.T, e *exam, want ...string) {
	t.Helper()
	if len(e.findings) != len(want) {
		t.Fatalf("got %v, want %q", e.findings, want)
	}
	for i, f := range e.findings {
		got := f.Severity
		if f.repair != nil {
			got += " (fixable)"
		}
		severity, words, _ := strings.Cut(want[i], ": ")
		if got != severity || !strings.Contains(f.Symptom+"\n"+f.Cause+"\n"+f.Remedy, words) {
			t.Errorf("got %s: %v, want %s", got, f, want[i])
		}
	}
	e.findings = nil
}

func TestACheckHasTheStatusOfItsWorstFinding(t *testing.T) {
	e := scratchExam(t)
	for want, check := range map[string]func() error{
		"ok 0":      func() error { return nil },
		"warning 1": func() error { e.warn("a", "same cause", ""); e.warn("b", "same cause", ""); return nil },
		"failure 2": func() error { e.fail("", "a", ""); e.warn("", "b", ""); return nil },
		"failure 3": func() error {
			e.warn("", "a", "")
			e.fail("", "a", "")
			e.warn("", "b", "")
			e.warn("", "c", "")
			return nil
		},
		"failure 1": func() error { return errors.New("cannot look") },
	} {
		c := e.run("test", func() (string, error) { return "", check() })
		if got := fmt.Sprint(c.Status, " ", len(c.Findings)); got != want || Healthy([]Check{c}) == (c.Status == Failure) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestRepairGoesOnAfterAFailure(t *testing.T) {
	step := func(err error) Finding {
		return Finding{repair: func() ([]string, error) { return repaired(err, "done") }}
	}
	done, errs := Repair([]Check{{Findings: []Finding{step(errors.New("failed")), {}}}, {Findings: []Finding{step(nil)}}})
	if got := fmt.Sprint(done, errs); got != "[done] [failed]" {
		t.Fatal(got)
	}
}

func TestARemedyNamesOnlyTheDirectoriesThatAreNotTheDefault(t *testing.T) {
	dirs := cniconf.Dirs{Bin: cniconf.DefaultBinDir, Conf: "/etc/my net.d"}
	got := commandLine("./my weave", "install", dirs, dirs)
	if want := "'./my weave' install --conf-dir '/etc/my net.d'"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestAShellReadsAQuotedWordAsItWas(t *testing.T) {
	for _, word := range []string{"/opt/cni/bin", "a b", "it's", `$HOME"\`, "*", "~", "a\nb"} {
		if got, err := exec.Command("sh", "-c", "printf '<%s>' "+quote(word)).Output(); string(got) != "<"+word+">" {
			t.Errorf("%q became %q: %v", word, got, err)
		}
	}
}
