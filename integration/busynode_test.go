package integration

import (
	"bytes"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// weaveAround runs the operator's tool, which stands still at the step while the node changes.
func (n *node) weaveAround(step string, change func(), args ...string) run {
	n.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := n.command(filepath.Join(failpointDir(), "weave"), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, "WEAVE_FAILPOINT=freeze:"+step), &stdout, &stderr
	n.must(cmd.Start())
	n.awaitStop(cmd.Process)
	change()
	n.must(cmd.Process.Signal(unix.SIGCONT))
	_ = cmd.Wait() // the caller judges the status
	mentions(n.t, stderr.String(), "freeze at "+step)
	return run{n.t, cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func TestAPortThatGoesDuringAListingHidesNothing(t *testing.T) {
	t.Parallel()
	n := newInstalledNode(t)
	p := n.attach(conf())
	n.weaveAround("slot.list", p.vanish, "ps").exits(0, p.id, "leaked")
}

func TestAPodThatLeavesDuringAListingIsNotListed(t *testing.T) {
	t.Parallel()
	n := newInstalledNode(t)
	p := n.attach(conf())
	listing := n.weaveAround("port.state", func() { n.call("DEL", conf(), p).ok() }, "ps", "--json").exits(0)
	equal(t, "the listing", listing.stdout, "[]\n")
}

func TestTheDoctorTakesNoRunningCallForAFault(t *testing.T) {
	for verb, step := range map[string]string{"ADD": "pod.configure", "DEL": "owner.swap"} {
		t.Run(verb, func(t *testing.T) {
			t.Parallel()
			n := newInstalledNode(t)
			n.attach(conf())
			p := n.newPod()
			if verb == "DEL" {
				n.call("ADD", conf(), p).ok()
			}
			call := n.freezeAt(step, verb, conf(), p)
			diagnosis := n.weaveAround("inventory.settle", func() { call.resume().ok() }, "doctor").exits(0)
			omits(t, diagnosis.stdout, "symptom")
		})
	}
}

func TestTheDoctorCountsTheAddressThatARunningDELFrees(t *testing.T) {
	t.Parallel()
	n := newInstalledNode(t, "--range", "10.1.0.0/29")
	call := n.freezeAt("owner.swap", "DEL", conf(), n.attachAll(conf(), 5)[0])
	n.weaveAround("inventory.settle", func() { call.resume().ok() }, "doctor").exits(0, "4 used, 1 free")
}
