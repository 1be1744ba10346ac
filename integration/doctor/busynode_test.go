package doctor

import (
	"bytes"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"weave-cni/integration/harness"
)

// weaveAround runs the operator's tool, which stands still at the step while the node changes.
func weaveAround(n *harness.Node, step string, change func(), args ...string) harness.ToolRun {
	n.T.Helper()
	var stdout, stderr bytes.Buffer
	cmd := n.Command(filepath.Join(harness.FailpointDir(), "weave"), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "WEAVE_FAILPOINT=freeze:"+step), &stdout, &stderr
	n.Must(cmd.Start())
	n.AwaitStop(cmd.Process)
	change()
	n.Must(cmd.Process.Signal(unix.SIGCONT))
	_ = cmd.Wait() // the caller judges the status
	harness.Mentions(n.T, stderr.String(), "freeze at "+step)
	return harness.ToolRun{T: n.T, Status: cmd.ProcessState.ExitCode(), Stdout: stdout.String(), Stderr: stderr.String()}
}

func TestAHostVethThatGoesDuringAListingHidesNothing(t *testing.T) {
	t.Parallel()
	n := harness.NewInstalledNode(t)
	p := n.Attach(harness.Conf())
	weaveAround(n, "slot.list", p.Vanish, "ps").Exits(0, p.ID, "leaked")
}

func TestAPodThatLeavesDuringAListingIsNotListed(t *testing.T) {
	t.Parallel()
	n := harness.NewInstalledNode(t)
	p := n.Attach(harness.Conf())
	listing := weaveAround(n, "veth.state", func() { n.Call("DEL", harness.Conf(), p).OK() }, "ps", "--json").Exits(0)
	harness.Equal(t, "the listing", listing.Stdout, "[]\n")
}

func TestTheDoctorTakesNoRunningCallForAFault(t *testing.T) {
	for verb, step := range map[string]string{"ADD": "pod.configure", "DEL": "owner.swap"} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			n := harness.NewInstalledNode(t)
			n.Attach(harness.Conf())
			p := n.NewPod()
			if verb == "DEL" {
				n.Call("ADD", harness.Conf(), p).OK()
			}
			call := n.FreezeAt(step, verb, harness.Conf(), p)
			diagnosis := weaveAround(n, "inventory.settle", func() { call.Resume().OK() }, "doctor").Exits(0)
			harness.Omits(t, diagnosis.Stdout, "symptom")
		})
	}
}

func TestTheDoctorCountsTheAddressThatARunningDELFrees(t *testing.T) {
	t.Parallel()
	n := harness.NewInstalledNode(t, "--range", "10.1.0.0/29")
	call := n.FreezeAt("owner.swap", "DEL", harness.Conf(), n.AttachAll(harness.Conf(), 5)[0])
	weaveAround(n, "inventory.settle", func() { call.Resume().OK() }, "doctor").Exits(0, "4 used, 1 free")
}
