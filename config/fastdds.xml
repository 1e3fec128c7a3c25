<?xml version="1.0" encoding="UTF-8"?>
<!--
Fast DDS's default 512 kB of shared memory cannot hold one image, so best-effort frames get lost.
The publisher needs the larger segment. Start the camera's driver with

    export FASTRTPS_DEFAULT_PROFILES_FILE=$(ros2 pkg prefix static_ros)/share/static_ros/config/fastdds.xml

On Kilted and later, the variable is FASTDDS_DEFAULT_PROFILES_FILE.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
