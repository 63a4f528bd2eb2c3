package cli

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
	"bridge/internal/cluster"
	"bridge/internal/config"
)

func clusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Show a cluster's nodes, its partitions and their replicas, as one node sees them",
		Args:  cobra.NoArgs,
	}
	newRemote(cmd, func(r *remote, _ []string) error {
		var status cluster.Status
		if err := r.get(api.Path(nil, "cluster"), &status); err != nil {
			return err
		}
		return r.print(status, func(w io.Writer) { writeCluster(w, status) })
	})
	cmd.AddCommand(importCommand())
	return cmd
}

func writeCluster(w io.Writer, s cluster.Status) {
	if len(s.Nodes) == 0 {
		fmt.Fprintln(w, "This is a single node.")
		return
	}
	nodes := newTable("NODE", "STATE", "OWNS", "VERSION", "CONFIGURATION")
	for _, n := range s.Nodes {
		switch state, owns := roleOf(n.Name, s.Partitions); {
		case !n.Up:
			nodes.add(n.Name, "down", "-", "-", "-")
		case n.SameConfig:
			nodes.add(n.Name, state, owns, n.Version, "same")
		default:
			nodes.add(n.Name, state, owns, n.Version, "differs from "+s.Node)
		}
	}
	nodes.write(w)
	fmt.Fprintln(w)
	partitions := newTable("PARTITION", "HEALTH", "OWNER", ">SIZE", "REPLICAS")
	for _, p := range s.Partitions {
		partitions.add(strconv.Itoa(p.Number), string(p.Health), cmp.Or(p.Owner, "-"), roundedSize(int64(p.Bytes)), describeReplicas(p.Replicas))
	}
	partitions.write(w)
	if s.Mismatch != "" {
		fmt.Fprintf(w, "\nThe nodes cannot serve together: %s.\n", printable(s.Mismatch))
	}
}

func roleOf(node string, partitions []cluster.Partition) (state, owns string) {
	state = "up"
	var numbers []string
	for _, p := range partitions {
		if p.Owner == node {
			numbers = append(numbers, strconv.Itoa(p.Number))
		}
		if !slices.Contains(p.Warm, node) {
			state = "catching up"
		}
	}
	return state, cmp.Or(strings.Join(numbers, ", "), "-")
}

func describeReplicas(replicas []cluster.Replica) string {
	var words []string
	for _, r := range replicas {
		switch {
		case r.Leader:
			words = append(words, r.Name+" leads")
		case r.Current:
			words = append(words, r.Name+" current")
		default:
			words = append(words, r.Name+" behind")
		}
	}
	return cmp.Or(strings.Join(words, ", "), "no leader answers")
}

func importCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import DATA_DIR|BACKUP",
		Short: "Load a single node's data folder, or a backup, into a cluster that holds no message",
		Long: `Load a stopped single node's data folder, or a backup file, into a cluster that holds no message.
The cluster's queues, sessions and declared rules are replaced.

The command joins the cluster as the node that the configuration describes. So stop that node first, and leave the
others running. If DATA_DIR is that node's own, its store is renamed to store.imported afterwards.`,
		Args: cobra.ExactArgs(1),
	}
	file := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := loadConfig(*file)
		if err != nil {
			return err
		}
		if !c.Clustered() {
			return usagef("the configuration has no cluster block; name that of one of the nodes with --config")
		}
		source, cleanUp, err := storeOf(args[0])
		if err != nil {
			return err
		}
		defer cleanUp()
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
		r, err := cluster.Import(ctx, c.ClusterOptions(log), source)
		if err != nil {
			return fmt.Errorf("importing %s: %w", args[0], err)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Imported %s (%s) and %s. Start this node now.\n",
			counted(r.Messages, "message"), roundedSize(r.Bytes), counted(r.Records, "other record"))
		return setAside(source, config.StoreDir(c.DataDir))
	}
	return cmd
}

// setAside renames the imported store if it is the node's own, which would keep the node from starting.
func setAside(imported, own string) error {
	a, _ := os.Stat(imported)
	if b, _ := os.Stat(own); !os.SameFile(a, b) {
		return nil
	}
	return os.Rename(own, own+".imported")
}
