package cli

import (
	"errors"
	"flag"

	"weave-cni/internal/api"
)

func explainCommand() command {
	return command{"explain", "Say whether NetworkPolicy allows a connection, and by which policies", "FROM TO PORT[/PROTOCOL]", `
FROM and TO are pods, as namespace/name, or addresses. PORT is a number, or the name of one of TO's
ports. PROTOCOL is TCP, UDP or SCTP (default TCP). Any node's agent can answer for any pods.
The exit status is 0 if it is allowed, 1 if it is denied or no agent answers, and 2 for an unknown pod or port.

Examples:
  weave explain shop/web shop/db 5432
  weave explain shop/web 203.0.113.9 53/UDP
`, func(*flag.FlagSet) func(*invocation) error { return (*invocation).explain }}
}

func (in *invocation) explain() error {
	e, err := api.Explain(in.operands[0], in.operands[1], in.operands[2])
	if _, refused := errors.AsType[api.BadQuestion](err); refused {
		return usageError{err}
	} else if err != nil {
		return err
	}
	if in.json {
		err = in.printJSON(e)
	} else {
		in.sayAll(e.Lines())
	}
	if err == nil && !e.Allowed {
		return errReported
	}
	return err
}
