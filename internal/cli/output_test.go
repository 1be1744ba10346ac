package cli

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"weave-cni/internal/install"
	"weave-cni/internal/inventory"
)

func TestPsShortensIDsAndKeepsAPodsNameInItsCell(t *testing.T) {
	var out strings.Builder
	err := (&tool{stdout: &out}).printAttachments([]inventory.Attachment{{
		Container: strings.Repeat("a", 64), Pod: "shop/web\t\x1b\n", Interface: "eth0", State: inventory.Lent,
		Addresses: []netip.Addr{netip.MustParseAddr("10.1.0.2"), netip.MustParseAddr("fd00::2")},
	}})
	_, row, _ := strings.Cut(out.String(), "\n")
	if got := strings.Join(strings.Fields(row), " "); err != nil || got != "aaaaaaaaaaaa shop/web??? eth0 10.1.0.2,fd00::2 - - lent" {
		t.Fatal(got, err)
	}
}

func TestAFailedInstallStillPrintsItsChanges(t *testing.T) {
	outcome := install.Outcome{Changes: []string{"wrote a"}, Warnings: []string{"kept b"}}
	for json, want := range map[bool]string{
		false: "wrote a warning: kept b weave: disk full",
		true:  `{ "changes": [ "wrote a" ], "warnings": [ "kept b" ], "error": "disk full" } weave: disk full`,
	} {
		var out strings.Builder
		weave := &tool{json: json, stdout: &out, stderr: &out}
		status := weave.exitStatus(weave.printOutcome(outcome, errors.New("disk full")))
		if got := strings.Join(strings.Fields(out.String()), " "); status != exitFailure || got != want {
			t.Errorf("status %d and %q, want %q", status, got, want)
		}
	}
}
