package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"weave-cni/internal/api"
)

func (t *tool) explainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "explain FROM TO PORT[/PROTOCOL]",
		Short: "Say whether NetworkPolicy allows a connection, and by which policies",
		Long: `FROM and TO are pods, as namespace/name, or addresses. PORT is a number, or the name of one of TO's
ports. PROTOCOL is TCP, UDP or SCTP (default TCP). Any node's agent can answer for any pods.
The exit status is 0 if the connection is allowed, 1 if it is denied or no agent answers, and 2 for an unknown pod or port.`,
		Example: "weave explain shop/web shop/db 5432\nweave explain shop/web 203.0.113.9 53/UDP",
		RunE:    t.explain,
	}
}

func (t *tool) explain(_ *cobra.Command, operands []string) error {
	e, err := api.Explain(operands[0], operands[1], operands[2])
	if _, unknown := errors.AsType[api.BadQuestion](err); unknown {
		return usageError{err}
	} else if err != nil {
		return err
	}
	if t.json {
		err = t.printJSON(e)
	} else {
		printLines(t.stdout, e.Lines()...)
	}
	if err == nil && !e.Allowed {
		return errReported
	}
	return err
}
