package cli

import (
	"flag"
	"runtime"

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
	Errors      []string               `json:"errors"` // why parts of it are incomplete
}

func reportCommand() command {
	return command{"report", "Print status, ps and the doctor's checks as JSON, for a bug report", "", `
It changes nothing, and works on a broken node. It holds pods' names and addresses.

Examples:
  weave report >weave-report.json
`, func(*flag.FlagSet) func(*invocation) error {
		return func(in *invocation) error { return in.withInventory(in.report) }
	}}
}

func (in *invocation) report(inv *inventory.Inventory) error {
	r := bugReport{Arch: runtime.GOARCH, Runtimes: inv.Runtimes, Checks: doctor.Examine(inv, in.program), Errors: []string{}}
	var errs [3]error
	var system unix.Utsname
	r.Status, errs[0] = takeStatus(inv)
	r.Attachments, errs[1] = inv.Attachments()
	errs[2] = unix.Uname(&system)
	r.Kernel = unix.ByteSliceToString(system.Release[:])
	for _, err := range errs {
		if err != nil {
			r.Errors = append(r.Errors, err.Error())
		}
	}
	return in.printJSON(r)
}

func versionCommand() command {
	return command{"version", "Print the version", "", `
Examples:
  weave version
`, func(*flag.FlagSet) func(*invocation) error {
		return func(in *invocation) error {
			if in.json {
				return in.printJSON(map[string]string{"version": version.Version})
			}
			in.say("weave-cni %s", version.Version)
			return nil
		}
	}}
}
