//go:build e2e

package harness

import "fmt"

// HoldTables keeps an nft process running that owns the tables, each given as "FAMILY NAME". The kernel refuses
// every other program's changes to them, which stands in for a kernel that lacks their family.
func (n *Node) HoldTables(tables ...string) {
	n.T.Helper()
	cmd := n.Command("nft", "--interactive")
	commands, err := cmd.StdinPipe()
	n.Must(err)
	n.Must(cmd.Start())
	n.T.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	for _, table := range tables {
		_, err := fmt.Fprintf(commands, "add table %s { flags owner; }\n", table)
		n.Must(err)
		n.Eventually("nft holds the table "+table, func() bool {
			_, err := n.Try("nft list table %s", table)
			return err == nil
		})
	}
}
