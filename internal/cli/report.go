package cli

import (
	"runtime"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"weave-cni/internal/doctor"
	"weave-cni/internal/inventory"
	"weave-cni/internal/version"
)

type bugReport struct {
	Status      status                 `json:"status"`
	Kernel      string                 `json:"kernel"`
	Arch        string                 `json:"arch"`
	Runtimes    []inventory.Runtime    `json:"runtimes"`
	Attachments []inventory.Attachment `json:"attachments"`
	Checks      []doctor.Check         `json:"checks"`
	Errors      []string               `json:"errors"` // why parts of the report are incomplete
}

func (t *tool) reportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "report",
		Short:   "Print status, ps and the doctor's checks as JSON, for a bug report",
		Long:    "It changes nothing, and works on a broken node. The output includes pods' names and addresses.",
		Example: "weave report >weave-report.json",
		RunE:    t.withInventory(t.report),
	}
}

func (t *tool) report(inv *inventory.Inventory) error {
	r := bugReport{Arch: runtime.GOARCH, Runtimes: inv.Runtimes, Checks: doctor.Examine(inv, t.program), Errors: []string{}}
	var errs [3]error
	var system unix.Utsname
	r.Status, errs[0] = readStatus(inv)
	r.Attachments, errs[1] = inv.Attachments()
	errs[2] = unix.Uname(&system)
	r.Kernel = unix.ByteSliceToString(system.Release[:])
	for _, err := range errs {
		if err != nil {
			r.Errors = append(r.Errors, err.Error())
		}
	}
	return t.printJSON(r)
}

func (t *tool) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "weave version",
		RunE: func(*cobra.Command, []string) error {
			if t.json {
				return t.printJSON(map[string]string{"version": version.String()})
			}
			t.printf("weave-cni %s", version.String())
			return nil
		},
	}
}
