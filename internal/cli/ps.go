package cli

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"strings"
	"text/tabwriter"

	"weave-cni/internal/inventory"
	"weave-cni/internal/usertext"
)

func psCommand() command {
	return command{"ps", "List the attached containers", "", `
Container IDs of 64 characters are cut to 12; --json has them whole.

Examples:
  weave ps
  weave ps --json | jq -r '.[].addresses[]'
`, func(*flag.FlagSet) func(*invocation) error {
		return func(in *invocation) error { return in.withInventory(in.ps) }
	}}
}

func (in *invocation) ps(inv *inventory.Inventory) error {
	attachments, err := inv.Attachments()
	if in.json {
		return errors.Join(err, in.printJSON(attachments))
	}
	const longID, shortID, widestCell = 64, 12, 400
	text := "CONTAINER\tPOD\tINTERFACE\tADDRESS\tMAC\tHOST LINK\tSTATE\n"
	for _, a := range attachments {
		if len(a.Container) == longID {
			a.Container = a.Container[:shortID]
		}
		addresses := strings.ReplaceAll(strings.Trim(fmt.Sprint(a.Addresses), "[]"), " ", ",")
		cells := []string{a.Container, a.Pod, a.Interface, addresses, a.MAC, a.HostLink, a.State}
		for i, cell := range cells {
			cells[i] = cmp.Or(usertext.Printable(cell, widestCell), "-")
		}
		text += strings.Join(cells, "\t") + "\n"
	}
	table := tabwriter.NewWriter(in.stdout, 0, 0, 2, ' ', 0)
	_, writeErr := table.Write([]byte(text))
	return errors.Join(err, writeErr, table.Flush())
}
