// Stages an event with its order, and applies it once although it arrives twice.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
)

type orderPlaced struct {
	Item string `json:"item"`
}

func placeOrder(ctx context.Context, db *pgx.Conn, item string) (eventID string, err error) {
	data, err := json.Marshal(orderPlaced{Item: item})
	if err != nil {
		return "", err
	}
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		var order int64
		err := tx.QueryRow(ctx, "INSERT INTO orders (item) VALUES ($1) RETURNING id", item).Scan(&order)
		if err != nil {
			return err
		}
		return tx.QueryRow(ctx, "SELECT counterfoil.stage(type => $1, entity => $2, data => $3)",
			"order.placed", fmt.Sprintf("order/%d", order), string(data)).Scan(&eventID)
	})
	return eventID, err
}

// reserve applies an event once. Acknowledge the message whenever it returns no error.
func reserve(ctx context.Context, db *pgx.Conn, source, id string, event orderPlaced) (isNew bool, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, "SELECT counterfoil.claim(consumer => $1, source => $2, id => $3)",
			"warehouse", source, id).Scan(&isNew)
		if err != nil || !isNew {
			return err
		}
		_, err = tx.Exec(ctx, "INSERT INTO reservations (item) VALUES ($1)", event.Item)
		return err
	})
	return isNew, err
}

func run(ctx context.Context) error {
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close(ctx)

	id, err := placeOrder(ctx, db, "lamp")
	if err != nil {
		return err
	}
	for range 2 {
		// A consumer takes these from the message: ce-source, ce-id and the body.
		isNew, err := reserve(ctx, db, "shop", id, orderPlaced{Item: "lamp"})
		if err != nil {
			return err
		}
		if isNew {
			fmt.Println("applied")
		} else {
			fmt.Println("duplicate")
		}
	}
	return nil
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
