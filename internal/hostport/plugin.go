// Package hostport runs the reference portmap so that it works beside a host's own nftables rules, and reads and removes its rules.
package hostport

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/version"
	"weave-cni/netutil"
)

const (
	maxConfigSize = 2 << 20
	versionAnswer = `{"cniVersion":"1.1.0","supportedVersions":["0.3.0","0.3.1","0.4.0","1.0.0","1.1.0"]}`
)

// A call is one invocation by a runtime.
type call struct {
	config    cniconf.Object
	container Container
}

// Run serves one call to weave-portmap, from the process's environment and standard streams, and returns the exit status.
func Run() int {
	var c call
	output, err := c.serve(os.Getenv("CNI_COMMAND"))
	if err != nil {
		failure := struct {
			CNIVersion string `json:"cniVersion"`
			types.Error
		}{cmp.Or(c.config.Text("cniVersion"), "1.1.0"), types.Error{Code: types.ErrInternal, Msg: err.Error()}}
		if coded, ok := errors.AsType[*types.Error](err); ok {
			failure.Code = coded.Code
		}
		output, _ = json.Marshal(failure) // it holds only text and a number
	}
	if _, writeErr := os.Stdout.Write(output); err != nil || writeErr != nil {
		return 1
	}
	return 0
}

func (c *call) serve(command string) ([]byte, error) {
	switch command {
	case "":
		fmt.Fprintln(os.Stderr, "CNI plugin", cniconf.WeavePortmap, version.String())
		return nil, nil
	case "VERSION":
		return []byte(versionAnswer + "\n"), nil
	case "GC", "STATUS": // portmap does nothing for these
		return nil, nil
	case "ADD", "DEL", "CHECK":
	default:
		return nil, types.NewError(types.ErrInvalidEnvironmentVariables, fmt.Sprintf("CNI_COMMAND %.64q is not a CNI command", command), "")
	}
	if err := json.NewDecoder(io.LimitReader(os.Stdin, maxConfigSize)).Decode(&c.config); err != nil {
		return nil, types.NewError(types.ErrDecodingFailure, "read the network configuration", err.Error())
	}
	c.container = Container{Network: c.config.Text("name"), ID: os.Getenv("CNI_CONTAINERID")}
	var ports []Port
	raw := c.config.Object("runtimeConfig")["portMappings"]
	hasPorts := raw != nil && (json.Unmarshal(raw, &ports) != nil || len(ports) > 0) // portmap names what is wrong with them
	switch previous := c.config["prevResult"]; {
	case command == "ADD" && !hasPorts && previous != nil:
		return previous, nil
	case command == "ADD":
		return c.add()
	case !hasPorts:
		return nil, nil
	case command == "DEL":
		return nil, c.del()
	}
	return nil, c.check(ports)
}

func (c *call) add() ([]byte, error) {
	output, err := c.portmap("ADD", c.config)
	if !c.mayFallBack(err) {
		return output, err
	}
	_ = c.del() // one family may have succeeded; if this fails, the runtime's own DEL reports it
	output, nftErr := c.portmap("ADD", c.onNFTables())
	if nftErr == nil || nftErr.Error() == err.Error() {
		return output, nftErr
	}
	return nil, fmt.Errorf("%w; and on portmap's nftables back end: %w; run weave doctor", err, nftErr)
}

// del starts with the rules in nf_tables, whichever program wrote them. portmap then sees to the legacy back end, and to conntrack.
func (c *call) del() error {
	removeErr := c.container.removeFromNFTables()
	_, err := c.portmap("DEL", c.config)
	if c.mayFallBack(err) && netutil.HostBackEnd() != "legacy" {
		_, _ = c.portmap("DEL", c.onNFTables()) // only for conntrack
		err = nil
	}
	if removeErr != nil { // another caller may have changed the table meanwhile
		removeErr = c.container.removeFromNFTables()
	}
	return errors.Join(err, removeErr)
}

func (c *call) check(ports []Port) error {
	_, err := c.portmap("CHECK", c.config)
	if !c.mayFallBack(err) {
		return err
	}
	mappings := slices.DeleteFunc(nftMappings(), func(m Mapping) bool { return !c.container.Owns(m) })
	if slices.ContainsFunc(mappings, Mapping.InOwnTable) {
		_, err = c.portmap("CHECK", c.onNFTables())
		return err
	}
	// Neither back end can read the rules that iptables wrote, once nft has loaded them.
	isLost := func(p Port) bool {
		return !slices.ContainsFunc(mappings, func(m Mapping) bool { return m.native && m.Overlaps(p) })
	}
	if len(ports) == 0 || slices.ContainsFunc(ports, isLost) {
		return err
	}
	return nil
}

// mayFallBack reports whether portmap itself has failed, on a back end that the configuration did not ask for.
func (c *call) mayFallBack(err error) bool {
	_, reported := errors.AsType[*types.Error](err)
	return reported && c.config.Text("backend") == ""
}

func (c *call) onNFTables() cniconf.Object {
	config := cniconf.Object{}
	maps.Copy(config, c.config)
	config["backend"] = json.RawMessage(`"nftables"`)
	return config
}

func (c *call) portmap(verb string, config cniconf.Object) ([]byte, error) {
	dirs := filepath.SplitList(os.Getenv("CNI_PATH"))
	i := slices.IndexFunc(dirs, func(dir string) bool { return dir != "" && cniconf.Runnable(dir+"/"+cniconf.Portmap) == nil })
	if i < 0 {
		return nil, fmt.Errorf("failed to find plugin %q in path %v; run weave install", cniconf.Portmap, dirs)
	}
	request, _ := json.Marshal(config) // every part is valid JSON
	command := func() *exec.Cmd {
		cmd := exec.Command(dirs[i] + "/" + cniconf.Portmap)
		cmd.Env = append(environment(), "CNI_COMMAND="+verb)
		cmd.Stdin, cmd.Stderr = bytes.NewReader(request), os.Stderr
		return cmd
	}
	output, err := command().Output()
	if errors.Is(err, os.ErrNotExist) && hostexec.Dir() != "" { // a dynamically linked plugin needs the host's libraries
		output, err = hostexec.Output(command())
	}
	if err == nil {
		return output, nil
	}
	if reported := new(types.Error); json.Unmarshal(output, reported) == nil && reported.Msg != "" {
		return nil, reported
	}
	return nil, fmt.Errorf("run %s/%s: %w", dirs[i], cniconf.Portmap, err)
}

// environment adds the usual directories to PATH, since a runtime's may have no sbin.
func environment() []string {
	return append(os.Environ(), "PATH="+strings.TrimPrefix(os.Getenv("PATH")+":"+hostexec.SearchPath, ":"))
}
