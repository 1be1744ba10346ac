package probe

import (
	"context"
	"fmt"
	"strings"
	"time"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/agent/datapath"
	"weave-cni/internal/agent/paths"
	"weave-cni/internal/agent/reconcile"
	"weave-cni/internal/api"
)

// CutOffName is the name of the loop that fails while the node is cut off.
const CutOffName = "reach"

// CutOffInputs are all that that controller reads.
type CutOffInputs struct {
	Nodes    *cluster.Store[cluster.Node]
	Datapath reconcile.Input[datapath.Status]
	Probes   reconcile.Input[paths.Probes]
}

// NewCutOff returns the controller that fails while the named node reaches none of several peers that do reach others.
func NewCutOff(node string, in CutOffInputs) *reconcile.Loop {
	var verdict *paths.CutOff
	check := func(context.Context) error {
		if verdict == nil { // a restart must not clear the condition
			self := in.Nodes.Get(node)
			verdict = &paths.CutOff{Is: self != nil && self.Published.Condition.Reason == api.ReasonCutOff}
		}
		verdict.Update(time.Now(), in.Datapath.Value().Paths, in.Probes.Value().ReachesAny)
		if !verdict.Is {
			return nil
		}
		proof, routed := "", in.Datapath.Value()
		if len(verdict.Witnesses) > 0 {
			proof = ", though " + strings.Join(verdict.Witnesses, " and ") + " reach others"
		}
		return fmt.Errorf("this node is cut off: it reaches no other through the tunnel%s; "+
			"open UDP %d to and from it, and see weave status connections", proof, routed.Tunnel().Port(routed.Port))
	}
	return &reconcile.Loop{Name: CutOffName, Reason: api.ReasonCutOff, Interval: reconcile.Tick, Reconcile: check}
}
