package kubectl

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"weave-cni/internal/kubectl/client"
	"weave-cni/internal/kubectl/diagnose"
	"weave-cni/internal/kubectl/redact"
	"weave-cni/internal/version"
)

const bundledLogLines = 5000

// files are the contents of a bundle, by path.
type files map[string][]byte

type bundleResult struct {
	File    string   `json:"file"`
	Nodes   []string `json:"nodes"`   // those that were asked for their reports and logs
	Missing []string `json:"missing"` // what could not be read, and why
}

func (t *tool) bundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle [FILE]",
		Short: "Write one archive for a bug report",
		Long: `Write a .tar.gz with the status, the doctor's findings, our objects, the policies, and nodes' reports and logs.

It reads no Secret, and leaves out passwords, the proofs that are made from them, and others' annotations and variables.
It does have the names, labels and addresses of nodes and pods. FILE must not exist; - is the standard output.`,
		Example: "  kubectl weave bundle\n  kubectl weave bundle report.tar.gz --node node3",
		Args:    operands(0, 1),
	}
	only := cmd.Flags().StringSlice("node", nil, "the nodes whose reports and logs to take (default: up to 20, troubled ones first)")
	_ = cmd.RegisterFlagCompletionFunc("node", t.completeNodes) // fails only for an undeclared flag
	return t.onCluster(cmd, doctorTimeout, func(ctx context.Context, operands []string) error {
		name := "weave-bundle-" + time.Now().UTC().Format("20060102-150405")
		result := bundleResult{File: append(operands, name+".tar.gz")[0]}
		write := func(out io.Writer) error {
			contents, err := t.collect(ctx, *only, &result)
			if err != nil {
				return err
			}
			return writeArchive(out, name, contents)
		}
		if result.File == "-" {
			return write(t.Out)
		} else if strings.EqualFold(filepath.Ext(result.File), ".zip") {
			return usagef("the archive is a .tar.gz; name it so")
		}
		if err := writeNewFile(result.File, write); err != nil {
			return err
		}
		return t.print(result, func(s *screen) {
			for _, missing := range result.Missing {
				s.line("Left out: %s", missing)
			}
			s.line("Wrote %s, with the reports and logs of %s.", result.File, diagnose.Plural(len(result.Nodes), "node"))
		})
	})
}

// writeNewFile replaces no file, and leaves none if it fails.
func writeNewFile(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return usagef("%s exists; name another file", path)
	} else if err != nil {
		return usageError{err}
	}
	if err := errors.Join(write(file), file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// collect takes what it can get: a bundle is for a cluster that is broken.
func (t *tool) collect(ctx context.Context, only []string, result *bundleResult) (files, error) {
	const sample = 20
	state, err := t.readState(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := chooseNodes(state, only)
	if err != nil {
		return nil, err
	} else if len(only) == 0 {
		nodes = diagnose.Sample(nodes, sample)
	}
	contents := files{}
	result.Nodes, result.Missing = []string{}, []string{}
	add := func(path string, value any, err error) {
		if err != nil {
			result.Missing = append(result.Missing, fmt.Sprintf("%s: %v", path, err))
		} else {
			contents[path] = toJSON(value)
		}
	}
	kubernetes, err := t.api.Version(ctx)
	add("versions.json", map[string]string{"kubectl-weave": version.String(), "kubernetes": kubernetes}, err)
	policies, err := t.api.Policies("").List(ctx, client.Selectors{})
	add("objects/networkpolicies.json", redact.Policies(policies), err)
	if reports, err := t.api.MulticastReports().List(ctx, client.Selectors{}); !apierrors.IsNotFound(err) { // as on an earlier release
		add("objects/multicastreports.json", redact.Members(reports), err)
	}
	for name, objects := range redact.Objects(state.Objects) {
		add("objects/"+name+".json", objects, nil)
	}
	if state.Installed() {
		status, err := t.status(ctx, state)
		add("status.json", status, err)
		d, err := t.examine(ctx, state, nodes, false)
		add("doctor.json", d, err)
	}
	withAgent := diagnose.Where(nodes, func(n *diagnose.Node) bool { return n.Agent != nil && !n.Silent })
	answers, _ := onEach(ctx, t, "Collecting", withAgent, t.collectNode) // each answer has its own error
	for _, a := range answers {
		maps.Copy(contents, a.Value)
		result.Nodes = append(result.Nodes, a.Node.Name)
		if a.Err != nil {
			add("nodes/"+a.Node.Name, nil, a.Err)
		}
	}
	add("contents.json", result, nil)
	hide := redact.Passwords(state.Objects)
	for path, text := range contents {
		contents[path] = []byte(hide.Replace(string(text)))
	}
	return contents, ctx.Err()
}

func (t *tool) collectNode(ctx context.Context, n *diagnose.Node) (files, error) {
	contents, dir := files{}, "nodes/"+n.Name+"/"
	if n.AgentRestarts() > 0 {
		// The kubelet may have removed that container.
		if log, err := t.api.ReadLog(ctx, n.Agent, t.timeout, client.LogOptions{TailLines: bundledLogLines, Previous: true}); err == nil {
			contents[dir+"previous.log"] = log
		}
	}
	log, logErr := t.api.ReadLog(ctx, n.Agent, t.timeout, client.LogOptions{TailLines: bundledLogLines})
	if logErr == nil {
		contents[dir+"agent.log"] = log
	}
	var reportErr error
	if n.CanBeAsked() {
		var report json.RawMessage
		if report, reportErr = ask[json.RawMessage](ctx, t, n, "report"); reportErr == nil {
			contents[dir+"report.json"] = report
		}
	}
	if err := errors.Join(logErr, reportErr); err != nil {
		return contents, errors.New(oneLine(err)) // unwrapped, so that a missing permission does not stop the other nodes
	}
	return contents, nil
}

func writeArchive(out io.Writer, root string, contents files) error {
	compressed := gzip.NewWriter(out)
	archive := tar.NewWriter(compressed)
	for _, path := range slices.Sorted(maps.Keys(contents)) {
		header := &tar.Header{Name: root + "/" + path, Mode: 0o644, Size: int64(len(contents[path])), ModTime: time.Now()}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(contents[path]); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), compressed.Close())
}
