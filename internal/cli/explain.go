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
		Long: `FROM is a pod, as namespace/name, or an address. TO is one of those, or a Service: namespace/name if no pod has that
name, svc/namespace/name, name.namespace.svc, or any of its addresses. A node's address with a NodePort or a host port
stands for the pods behind that port. PORT is a number, or the name of one of TO's ports. PROTOCOL is TCP, UDP or SCTP
(default TCP). Any node's agent can answer for any pods. It warns if its view of the cluster may be out of date.
The exit status is 0 if the connection is allowed; 1 if it is denied, only partly allowed, or the agent cannot answer;
and 2 for an unknown pod, Service or port.`,
		Example: "weave explain shop/web shop/db-0 5432\nweave explain shop/web svc/kube-system/kube-dns 53/UDP\n" +
			"weave explain 203.0.113.9 192.0.2.1 30080",
		RunE: t.explain,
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
