package cli

import (
	"cmp"
	"errors"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"weave-cni/internal/inventory"
	"weave-cni/internal/usertext"
)

func (t *tool) psCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ps",
		Short:   "List the attached containers",
		Long:    "Container IDs of 64 characters are cut to 12; --json prints them in full.",
		Example: "weave ps\nweave ps --json | jq -r '.[].addresses[]'",
		RunE: t.withInventory(func(inv *inventory.Inventory) error {
			attachments, err := inv.Attachments()
			return errors.Join(err, t.printAttachments(attachments))
		}),
	}
}

func (t *tool) printAttachments(attachments []inventory.Attachment) error {
	if t.json {
		return t.printJSON(attachments)
	}
	const longID, shortID, maxCellWidth = 64, 12, 400
	text := "CONTAINER\tPOD\tINTERFACE\tADDRESS\tMAC\tHOST LINK\tSTATE\n"
	for _, a := range attachments {
		if len(a.Container) == longID {
			a.Container = a.Container[:shortID]
		}
		cells := []string{a.Container, a.Pod, a.Interface, usertext.Join(a.Addresses, ","), a.MAC, a.HostLink, a.State}
		for i, cell := range cells {
			cells[i] = cmp.Or(usertext.Printable(cell, maxCellWidth), "-")
		}
		text += strings.Join(cells, "\t") + "\n"
	}
	table := tabwriter.NewWriter(t.stdout, 0, 0, 2, ' ', 0)
	_, err := table.Write([]byte(text))
	return errors.Join(err, table.Flush())
}
