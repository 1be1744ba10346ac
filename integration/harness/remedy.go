package harness

import (
	"regexp"
	"strings"
	"testing"
)

// harmlessCommands are the forms of the doctor's remedies that a test may run as root. Each changes only the node, and
// none can start another program. A remedy with any other form, such as reboot, fails its test without being run.
func harmlessCommands() string {
	const (
		words    = `( [\w./:,=+-]+)+`
		nodeFile = `/(opt/cni|etc/cni|run|var/lib/weave)(/\w[\w.-]*)+`
	)
	return strings.Join([]string{
		regexp.QuoteMeta(PluginDir()) + `/weave (install|doctor)( --[\w-]+( /opt(/\w[\w.-]*)+)?)*`,
		`(rm|chmod \+x|sed -i '1s/\^\\xEF\\xBB\\xBF//') ` + nodeFile,
		`echo '[^']*' \| CNI_COMMAND=DEL( CNI_\w+=[\w-]+)+ /opt/cni/bin/weave-ipam`,
		`ip (link delete|link set|route flush)` + words,
		`ip6?tables(-nft|-legacy)?( -t \w+)? -[ADI]( (-[iojm]|-[sd] [\da-f.:/,]+|--ctstate|\w[\w,-]*))+`,
		`nft '(insert rule ([\w ",-]|\{ [\da-f.:/, ]+ \})+(; )?)+'`,
		`kubectl patch -n kube-system daemonset weave-net -p '[^']*'`,
		`sed -i 's/xt target "MASQUERADE"/masquerade/' /etc/nftables\.conf`,
	}, "|")
}

func isHarmless(remedy string) bool {
	command := "(" + harmlessCommands() + ")"
	return regexp.MustCompile(`^` + command + `((;| &&) ` + command + `)*( +# .*)?$`).MatchString(remedy)
}

// Harmless returns a remedy that the doctor has printed, or fails the test if it is not known to be safe to run.
func Harmless(t testing.TB, remedy string) string {
	t.Helper()
	if !isHarmless(remedy) {
		t.Fatalf("will not run the remedy %q; if it can harm nothing outside a node, add its form to harmlessCommands", remedy)
	}
	return remedy
}
