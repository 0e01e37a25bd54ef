// Command recover runs an applied pipeline. If the run fails, it skips the failed step, restarts
// and rolls back.
//
//	LOADPLAN_TOKEN=... recover [-tls] HOST:PORT PIPELINE
package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	pb "loadplan/gen/loadplan/v1"
)

func main() {
	log.SetFlags(0)
	useTLS := flag.Bool("tls", false, "connect with TLS, as any address beyond loopback should")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: recover [-tls] HOST:PORT PIPELINE")
	}

	transport := grpc.WithInsecure()
	if *useTLS {
		transport = grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(nil, ""))
	}
	connection, err := grpc.Dial(flag.Arg(0), transport)
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	bearer := "Bearer " + os.Getenv("LOADPLAN_TOKEN")
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", bearer)
	if err := runAndRecover(ctx, pb.NewRunServiceClient(connection), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

func runAndRecover(ctx context.Context, runs pb.RunServiceClient, pipeline string) error {
	started, err := runs.StartRun(ctx, &pb.StartRunRequest{RequestId: newRequestID(), Pipeline: pipeline})
	if err != nil {
		return err
	}
	id := started.Run.Id
	watch := &pb.WatchEventsRequest{Run: id}
	if err := follow(ctx, runs, watch); err != nil {
		return err
	}
	ended, err := runs.GetRun(ctx, &pb.GetRunRequest{Run: id})
	if err != nil || ended.Run.Failure == nil {
		return err
	}

	skip := &pb.SkipStepsRequest{
		RequestId: newRequestID(),
		Run:       id,
		Steps:     []string{ended.Run.Failure.Step},
		Note:      "not needed tonight",
	}
	if _, err := runs.SkipSteps(ctx, skip); err != nil {
		return err
	}
	if _, err := runs.RestartRun(ctx, &pb.RestartRunRequest{RequestId: newRequestID(), Run: id}); err != nil {
		return err
	}
	if err := follow(ctx, runs, watch); err != nil {
		return err
	}
	if _, err := runs.RollbackRun(ctx, &pb.RollbackRunRequest{RequestId: newRequestID(), Run: id}); err != nil {
		return err
	}
	return follow(ctx, runs, watch)
}

// follow prints a run's events until it ends. It moves the request's cursor, so the next
// call goes on from there.
func follow(ctx context.Context, runs pb.RunServiceClient, watch *pb.WatchEventsRequest) error {
	stream, err := runs.WatchEvents(ctx, watch)
	if err != nil {
		return err
	}
	for {
		batch, err := stream.Recv()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		for _, event := range batch.Events {
			subject := event.Step
			if subject == "" {
				subject = event.Machine
			}
			fmt.Println(event.Seq, subject, event.ToState)
		}
		watch.AfterSeq, watch.History = &batch.Seq, batch.History
	}
}

// newRequestID names one command. Sent again with the same id, a command acts once.
func newRequestID() string {
	id := make([]byte, 16)
	if _, err := rand.Read(id); err != nil {
		log.Fatal(err)
	}
	return hex.EncodeToString(id)
}
