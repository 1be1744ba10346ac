package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/vishvananda/netlink"

	"weave-cni/internal/node/settings"
	"weave-cni/internal/safefile"
)

const (
	// MoveRoutes is the routing table that has our routes during a move, and the priority of the rules that lead to it.
	// Weave Net does not start while the main table has a route into its range.
	MoveRoutes = 6784
	// ProbeMark has a socket take those routes before the node has switched to them.
	ProbeMark = RouteProtocol

	// sysctlsPath has the earlier values of what BorrowSysctls has changed. Like the changes, it ends with a reboot.
	sysctlsPath = settings.DefaultDataDir + "/sysctls-v1"
)

// SetMoveRules leaves one rule for each of the marks. The mark 0 is for every packet.
func SetMoveRules(marks ...uint32) error {
	rules, err := netlink.RuleListFiltered(netlink.FAMILY_V4, &netlink.Rule{Table: MoveRoutes}, netlink.RT_FILTER_TABLE)
	if len(marks)+len(rules) == 0 {
		return nil // the kernel may have no rules at all
	}
	for _, mark := range marks {
		if !slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Mark == mark }) {
			rule := netlink.NewRule()
			rule.Table, rule.Priority, rule.Mark = MoveRoutes, MoveRoutes+min(int(mark), 1), mark
			err = errors.Join(err, netlink.RuleAdd(rule))
		}
	}
	for _, rule := range rules {
		if rule.Priority-MoveRoutes == min(int(rule.Mark), 1) && !slices.Contains(marks, rule.Mark) {
			err = errors.Join(err, netlink.RuleDel(&rule))
		}
	}
	if err != nil {
		return fmt.Errorf("set the rules for the routing table %d (the kernel needs CONFIG_IP_MULTIPLE_TABLES): %w", MoveRoutes, err)
	}
	return nil
}

// BorrowSysctls sets keys below /proc/sys/net, and gives each key of an earlier call that is not among them its own value back.
func (n *Node) BorrowSysctls(wanted map[string]string) error {
	saved := BorrowedSysctls()
	own := maps.Clone(saved)
	for key, value := range wanted {
		if now, err := n.Sysctl(key); err == nil && now != value && own[key] == "" {
			own[key] = now
		}
	}
	err := saveSysctls(saved, own) // first, in case of a crash
	saved = maps.Clone(own)
	for key, value := range own {
		if borrowed, isWanted := wanted[key]; isWanted {
			value = borrowed
		} else {
			delete(own, key)
		}
		if setErr := n.EnsureSysctl(key, value); !errors.Is(setErr, fs.ErrNotExist) { // its link may be gone
			err = errors.Join(err, setErr)
		}
	}
	return errors.Join(err, saveSysctls(saved, own))
}

// BorrowedSysctls returns the keys that BorrowSysctls has changed, with their earlier values.
func BorrowedSysctls() map[string]string {
	own := map[string]string{}
	data, _ := safefile.Read(sysctlsPath, 1<<16) // with no record, nothing is given back
	_ = json.Unmarshal(data, &own)
	return own
}

func saveSysctls(saved, own map[string]string) error {
	switch data, _ := json.Marshal(own); { // strings always encode
	case maps.Equal(saved, own):
		return nil
	case len(own) == 0:
		return os.Remove(sysctlsPath)
	default:
		return os.WriteFile(sysctlsPath, data, 0o600)
	}
}
