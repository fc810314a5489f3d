create table products (id int primary key, name text, price numeric(8,2), stock int);
create table orders (id serial primary key, product int, quantity int, state text default 'new');
alter table orders replica identity full;
insert into products values (1, 'teapot', 24.50, 10), (2, 'kettle', 39.90, 5);
