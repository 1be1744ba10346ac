package harness

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// AddForeignRules fills the FORWARD chain with another program's rules.
func (n *Node) AddForeignRules(count int) {
	var rules strings.Builder
	for i := range count {
		// In pieces: in a user namespace the kernel takes only small batches.
		if i%200 == 0 {
			rules.WriteString("COMMIT\n*filter\n")
		}
		fmt.Fprintf(&rules, "-A FORWARD -s 198.18.%d.%d -j DROP\n", i/256, i%256)
	}
	n.Write("/run/rules", "*filter\n"+rules.String()+"COMMIT\n")
	n.Sh("iptables-restore --noflush </run/rules")
}

// HoldXtablesLock holds the lock of iptables until the test ends.
func (n *Node) HoldXtablesLock() {
	n.Write("/run/xtables.lock", "")
	lock := n.open("/run/xtables.lock")
	n.T.Cleanup(func() { n.Must(unix.Close(lock)) })
	n.Must(unix.Flock(lock, unix.LOCK_EX))
}

// UseLegacyIPTables makes the legacy back end the node's own.
func (n *Node) UseLegacyIPTables() {
	n.T.Helper()
	multi, err := exec.LookPath("xtables-legacy-multi")
	if _, tryErr := n.Try("iptables-legacy -S"); err != nil || tryErr != nil {
		Lacks(n.T, "the legacy back end of iptables")
	}
	n.Sh(`mkdir /run/legacy; for p in iptables ip6tables; do for s in "" -save -restore; do ln -s %s /run/legacy/$p$s; done; done`, multi)
	n.Env = append(n.Env, "PATH=/run/legacy:"+os.Getenv("PATH"))
}

// HideIPTables leaves the node no program of the back ends, "nft" or "legacy", until restore is called.
// A PATH without them would not do, since the usual directories are searched too.
func (n *Node) HideIPTables(backEnds ...string) (restore func()) {
	var programs []string
	for _, backEnd := range backEnds {
		programs = append(programs, n.Sh("readlink -f $(command -v xtables-%s-multi)", backEnd))
	}
	n.Sh("for p in %s; do mount -n --bind /dev/null $p; done", strings.Join(programs, " "))
	return func() { n.Sh("umount -n --lazy %s", strings.Join(programs, " ")) }
}

// UsePlainIPTables leaves the node no program that is named after a back end.
func (n *Node) UsePlainIPTables() {
	n.Sh(`mkdir /run/plain; cd /run/plain; touch multi; mount -n --bind $(command -v xtables-nft-multi) multi
		for p in iptables ip6tables; do for s in "" -save -restore; do ln -s multi $p$s; done; done`)
	n.HideIPTables("nft", "legacy")
	n.Env = append(n.Env, "PATH=/run/plain:"+os.Getenv("PATH"))
}

// EachBackEnd runs the test on a new node for each iptables back end.
func EachBackEnd(t *testing.T, test func(*testing.T, *Node)) { EachBackEndOn(t, NewNode, test) }

// EachBackEndOn is EachBackEnd with nodes from newNode.
func EachBackEndOn(t *testing.T, newNode func(testing.TB) *Node, test func(*testing.T, *Node)) {
	t.Run("nft", func(t *testing.T) { test(t, newNode(t)) })
	t.Run("legacy", func(t *testing.T) {
		n := newNode(t)
		n.UseLegacyIPTables()
		test(t, n)
	})
}
