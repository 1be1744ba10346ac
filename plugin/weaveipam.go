package plugin

import (
	"errors"
	"strings"

	"weave-cni/ipam"
)

// The verbs of weave-ipam: the built-in allocator, serving another plugin's links.

func ipamAdd(c *call) error {
	if err := c.refuseHost(); err != nil {
		return err
	}
	w, err := parseWishes(c.document, c.getenv("CNI_ARGS"))
	if err != nil {
		return err
	}
	b, err := c.configuredBuiltin(w)
	if err != nil {
		return err
	}
	g, err := b.acquire(ipam.Link{}, nil)
	if errors.Is(err, errGrantChanged) {
		return errors.Join(err, b.release())
	} else if err != nil {
		return err
	}
	return c.print(result{allocation: g}.inVersion(c.cniVersion))
}

// refuseHost lets any other CNI_NETNS pass, as host-local does: we never enter it.
func (c *call) refuseHost() error {
	override := c.getenv("CNI_NETNS_OVERRIDE")
	sandbox, err := c.openSandbox()
	if err == nil {
		sandbox.Close()
	}
	if !errors.Is(err, errHostNamespace) || override == "1" || strings.EqualFold(override, "true") {
		return nil
	}
	return err
}

func (c *call) configuredBuiltin(w wishes) (*builtin, error) {
	b, err := c.builtin("")
	if err == nil {
		err = b.configure(w)
	}
	return b, err
}

func ipamDel(c *call) error {
	b, err := c.builtin("")
	if err != nil {
		warn(err) // ADD refused this dataDir too, so there is nothing to free
		return nil
	}
	return b.release()
}

func ipamCheck(c *call) error {
	previous := parseResult(c.document.get("prevResult").object())
	b, err := c.builtin("")
	if err != nil {
		return err
	}
	return checkFailed(c, b.check(previous.addrs()))
}

func ipamGC(c *call) error {
	valid, err := parseValidAttachments(c.document, c.network)
	if err != nil {
		return err
	}
	b, err := c.builtin("")
	if err != nil {
		return err
	}
	return b.collect(valid)
}

func ipamStatus(c *call) error {
	b, err := c.configuredBuiltin(wishes{})
	if err != nil {
		return err
	}
	return unavailable(b.ready())
}
