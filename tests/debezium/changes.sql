-- What happens while both are streaming, a transaction a statement.
select fill(10);
insert into defaults (word, utc, u, today, ts, ts2, z, z2) values
    ('w', '2024-02-03', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '2024-02-03', '2024-02-03', '2024-02-03', '2024-02-03Z', '2024-02-03Z');
insert into required values (1, true, 1, 1, 1, 1, 1, 1, 1, 't', 'g', '\x01', '1', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'new',
    '2024-02-03', '04:05', '04:05+00', '2024-02-03', '2024-02-03Z', '1 day', '{1}', 'a=>b', '0101', '(1,2)', 'm');
delete from required;
insert into large select 1, 0, repeat('x', 2100), to_jsonb(repeat('j', 2100)), convert_to(repeat('b', 2100), 'utf8'),
    array[repeat('w', 2100)], array_fill(1, array[530]), array_fill(1::bigint, array[270]),
    array_fill('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid, array[135]), hstore('k', repeat('h', 2100));
update large set n = 1;

begin;
insert into orders (customer, card, note, qty) values ('bob', null, 'second order', 2);
update orders set qty = 5 where id = 1;
update lines set v = 1;
update orders set id = 7 where id = 2;
commit;
begin;
delete from orders;
rollback;
update orders set qty = qty where id = 1;
delete from orders where id = 1;
update lines set a = 2;
delete from lines;
copy lines from stdin;
1	c	1
2	c	2
3	c	3
\.
truncate lines;
alter table orders add coupon text;
insert into orders (customer, coupon) values ('cy', 'ten');

insert into keyed values
    ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1.5, '2024-02-03', '2024-02-03 04:05Z', E'é"\\\x1f😀', '\x00ff', 1e10, 0);
update keyed set n = 2;
insert into keyless values (1, 'a');
update keyless set v = 2;
delete from keyless;
insert into unique_only values (1, 'a');
delete from unique_only;
insert into "2024 odd$" values (1, 2, 3, 4);
insert into outbox values
    ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'order', '7', 'made', '{"id": 7, "price": 1.5, "gone": null, "tags": ["a"]}'),
    ('b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'customer', 'ann', null, null);
delete from outbox;

-- Every connector has a table in the last transaction.
begin;
insert into orders (id, customer) values (99, 'the end');
insert into lines values (99, 'the end', 0);
insert into outbox values ('c0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'order', '99', 'ended', '{}');
commit;
