BEGIN TRANSACTION;
CREATE TABLE catalogue_decisions (
	id INTEGER NOT NULL,
	product_id BIGINT NOT NULL,
	visitor_hash BIGINT NOT NULL,
	time DOUBLE NOT NULL,
	price DOUBLE NOT NULL,
	cost DOUBLE NOT NULL,
	propensity DOUBLE NOT NULL,
	min_price DOUBLE NOT NULL,
	max_price DOUBLE NOT NULL,
	holdout_share DOUBLE NOT NULL,
	units DOUBLE NOT NULL,
	exposure DOUBLE NOT NULL,
	sold_out BOOLEAN NOT NULL,
	is_reported BOOLEAN NOT NULL,
	is_holdout BOOLEAN NOT NULL,
	status SMALLINT NOT NULL,
	covariates TEXT NOT NULL,
	request_key TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "catalogue_decisions" VALUES(1,0,0,0.0,4.49,1.0,1.0,4.49,4.49,0.1,1.0,1.0,0,1,0,1,'["ios"]',NULL);
INSERT INTO "catalogue_decisions" VALUES(2,0,0,0.0,3.99,1.0,1.0,3.99,3.99,0.1,1.0,1.0,0,1,1,1,'["web"]',NULL);
INSERT INTO "catalogue_decisions" VALUES(3,0,0,0.0,3.99,1.0,1.0,3.99,3.99,0.1,0.0,1.0,0,0,1,1,'["ios"]',NULL);
INSERT INTO "catalogue_decisions" VALUES(4,0,0,0.0,4.49,1.0,0.5,3.49,4.49,0.1,0.0,1.0,0,0,0,1,'["web"]',NULL);
INSERT INTO "catalogue_decisions" VALUES(5,0,7111123980028576460,10.0,4.49,1.0,1.0,4.49,4.49,0.1,0.0,1.0,0,0,0,0,'["ios"]','request');
CREATE TABLE catalogue_header (
	schema_version BIGINT NOT NULL,
	version BIGINT NOT NULL,
	settings TEXT NOT NULL
);
INSERT INTO "catalogue_header" VALUES(1,4,'{"demand": "logit", "covariates": ["device"], "interactions": ["device"], "policy": {"name": "look-ahead", "curiosity": 0.9, "step": 0.2}, "rules": [{"rule": "Endings", "endings": [0.49, 0.99], "product": null, "every": null}, {"rule": "MaxChange", "share": 0.15, "product": null}], "half_life": null, "attribution_window": 5.0, "period": 86400.0, "holdout": 0.1, "exploration": 0.0, "seed": 0, "categories": [[0, "ios"], [0, "web"]]}');
CREATE TABLE catalogue_id_counter (
	next_id BIGINT NOT NULL
);
INSERT INTO "catalogue_id_counter" VALUES(1005);
CREATE TABLE catalogue_products (
	id INTEGER NOT NULL,
	name TEXT NOT NULL,
	"group" TEXT NOT NULL,
	rules TEXT NOT NULL,
	low DOUBLE NOT NULL,
	high DOUBLE NOT NULL,
	cost DOUBLE NOT NULL,
	start DOUBLE NOT NULL,
	learned_units DOUBLE NOT NULL,
	add_checksum BIGINT NOT NULL,
	is_active BOOLEAN NOT NULL,
	has_start BOOLEAN NOT NULL,
	version BIGINT NOT NULL,
	snapshot BLOB,
	PRIMARY KEY (id)
);
INSERT INTO "catalogue_products" VALUES(0,'tea','drinks','[]',2.0,6.0,1.0,3.99,2.0,1202010255,1,1,4,X'00');
INSERT INTO "catalogue_products" VALUES(1,'coffee','drinks','[]',2.0,6.0,1.0,3.99,0.0,1202010255,0,1,4,X'00');
CREATE TABLE catalogue_reference_prices (
	period_start DOUBLE NOT NULL,
	product_id BIGINT NOT NULL,
	price DOUBLE,
	PRIMARY KEY (period_start, product_id)
);
INSERT INTO "catalogue_reference_prices" VALUES(0.0,0,NULL);
CREATE INDEX catalogue_decisions_unlearned ON catalogue_decisions (status, time) WHERE status != 1;
CREATE INDEX catalogue_decisions_by_product ON catalogue_decisions (product_id, time);
CREATE UNIQUE INDEX catalogue_decisions_by_key ON catalogue_decisions (request_key) WHERE request_key IS NOT NULL;
CREATE INDEX ix_catalogue_products_version ON catalogue_products (version);
COMMIT;
