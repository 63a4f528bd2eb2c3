package cluster

import (
	"testing"
	"time"
)

func TestNamelessReplicaIsNoFurtherNode(t *testing.T) {
	n := &Node{server: new(embedded)}
	up := []heartbeat{{Name: "n1", lastSeen: time.Now()}, {Name: "n2", lastSeen: time.Now()}}
	partition := func(third string) Partition {
		return Partition{Replicas: []Replica{{Name: "n1"}, {Name: "n2"}, {Name: third}}}
	}
	for other, want := range map[string]string{"n3": "n3", unknownName: unknownName} {
		partitions := []Partition{partition(unknownName), partition(other)}
		members := n.withReplicas(up, partitions)
		if len(members) != 3 || members[2].Name != want || partitions[0].Replicas[2].Name != want {
			t.Errorf("the nodes are %+v and the partitions %+v, want a third named %s", members, partitions, want)
		}
	}
}
