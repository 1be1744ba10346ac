package cli

import (
	"flag"

	"weave-cni/internal/doctor"
	"weave-cni/internal/inventory"
)

type diagnosis struct {
	Healthy bool           `json:"healthy"`
	Fixed   []string       `json:"fixed"`
	Checks  []doctor.Check `json:"checks"`
}

func doctorCommand() command {
	return command{"doctor", "Find out why pods cannot start or reach the network", "", `
It ends by attaching a scratch namespace; apart from that it changes nothing.
The exit status is 0 if pods can start and reach the network, and 1 if not.

Examples:
  weave doctor
  weave doctor --fix
  weave doctor --json | jq '.checks[].findings[]'
`, func(flags *flag.FlagSet) func(*invocation) error {
		fix := flags.Bool("fix", false, "first apply the repairs that are safe")
		return func(in *invocation) error { return in.doctor(*fix) }
	}}
}

func (in *invocation) doctor(fix bool) error {
	d := diagnosis{Fixed: []string{}}
	if fix {
		err := in.withInventory(func(inv *inventory.Inventory) error {
			done, errs := doctor.Repair(doctor.Examine(inv, in.program))
			d.Fixed = append(d.Fixed, done...)
			for _, err := range errs {
				in.complain(err) // and the finding shows again below
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	err := in.withInventory(func(inv *inventory.Inventory) error {
		d.Checks = doctor.Examine(inv, in.program)
		d.Checks = append(d.Checks, doctor.Probe(inv, in.program, d.Checks))
		if d.Healthy = doctor.Healthy(d.Checks); in.json {
			return in.printJSON(d)
		}
		in.printDiagnosis(d)
		return nil
	})
	if err == nil && !d.Healthy {
		return errReported
	}
	return err
}

func (in *invocation) printDiagnosis(d diagnosis) {
	for _, change := range d.Fixed {
		in.say("%-8s %s", "fixed", change)
	}
	for _, check := range d.Checks {
		in.say("%-8s %-14s %s", check.Status, check.Name, check.Summary)
		for i, f := range check.Findings {
			if i > 0 {
				in.say("")
			}
			in.say("         symptom: %s", f.Symptom)
			in.say("         cause:   %s", f.Cause)
			in.say("         remedy:  %s", f.Remedy)
		}
	}
	if in.say(""); d.Healthy {
		in.say("Pods can start and reach the network.")
	} else {
		in.say("Pods cannot start, or cannot reach the network.")
	}
}
