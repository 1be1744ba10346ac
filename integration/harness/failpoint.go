package harness

import (
	"os"

	"golang.org/x/sys/unix"
)

// FreezeAt starts a call, and returns once it has stopped at the step, or ended without reaching it.
func (n *Node) FreezeAt(step, verb string, c Config, p *Pod) *Call {
	o := n.Prepare(verb, c, p, "WEAVE_FAILPOINT=freeze:"+step).Start()
	n.AwaitStop(o.Cmd.Process)
	return o
}

// AwaitStop waits until the process has stopped or exited, and does not reap it.
func (n *Node) AwaitStop(process *os.Process) {
	var info unix.Siginfo
	n.Must(unix.Waitid(unix.P_PID, process.Pid, &info, unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil))
}

// Resume lets a frozen call go on, and waits for it.
func (o *Call) Resume() *Call {
	o.node.Must(o.Cmd.Process.Signal(unix.SIGCONT))
	return o.Wait()
}
